"""Batches on flash: new ones in a ring of commits, old ones sealed. docs/format.md has the bytes."""
