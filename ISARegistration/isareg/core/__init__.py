"""The registration method: the only code that imports torch."""
