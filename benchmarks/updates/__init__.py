"""What a release costs to send and to install."""
