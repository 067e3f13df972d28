"""Board profiles, one TOML file a board."""
