"""The program that runs on each node, for each side. Its arguments are its folder, grid and number."""
