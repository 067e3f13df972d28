"""Bytes named by their CID."""
