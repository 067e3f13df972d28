"""The mesh beside Zenoh, Mosquitto bridges and a signed flood. docs/benchmarks-mesh.md has the method."""
