"""What a node can afford right now."""
