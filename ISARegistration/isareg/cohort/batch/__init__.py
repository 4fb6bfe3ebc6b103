"""Registers many subjects to one template, into a directory from which a later run resumes."""
