"""Releases: what they are, who signed them, and how a node moves from one to the next."""
