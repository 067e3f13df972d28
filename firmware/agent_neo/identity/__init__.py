"""Keys, DIDs and certificates: cryptography only."""
