"""The one queue of decisions that wait for a person."""
