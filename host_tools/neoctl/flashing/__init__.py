"""From a stock Raspberry Pi OS to a node."""
