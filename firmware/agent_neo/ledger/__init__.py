"""Signed, hash-chained logs, their format on flash, and the folds over them."""
