"""Building, signing and keeping releases, on a host."""
