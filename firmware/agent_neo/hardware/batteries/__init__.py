"""Battery gauges, one driver a file."""
