"""Private messages between members, sealed end to end and carried as fleet records."""
