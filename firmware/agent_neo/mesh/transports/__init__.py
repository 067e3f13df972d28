"""The ways in which frames reach a neighbour. All of the mesh's I/O is here."""
