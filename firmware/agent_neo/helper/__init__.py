"""What needs root: the wake alarm, halting, and running duties as another user."""
