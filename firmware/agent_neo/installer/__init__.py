"""Makes a Pi a node, at its first boot or over SSH. `neoctl flash` packs what it needs."""
