"""An owner's own commands, run on a schedule."""
