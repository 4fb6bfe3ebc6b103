"""Converts scans to working volumes."""
