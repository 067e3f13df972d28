"""The demo's model and images."""
