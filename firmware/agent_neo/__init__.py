"""The firmware of an Agent Neo node."""

__version__ = "0.1.0"
