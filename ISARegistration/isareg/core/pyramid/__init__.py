"""The multi-resolution representation of a pair of volumes."""
