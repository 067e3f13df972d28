"""Cuts the power at every write that a member makes, and checks what the real code then finds."""
