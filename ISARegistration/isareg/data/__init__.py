"""Data types. Nothing here accesses files."""
