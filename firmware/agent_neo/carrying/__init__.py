"""Records and blobs between sides that never meet: by a host's visits, or in a file."""
