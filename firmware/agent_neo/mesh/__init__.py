"""MQTT links, signals, catching up on records, and moving blobs."""
