"""The one path that every job takes, and the choice of who runs it."""
