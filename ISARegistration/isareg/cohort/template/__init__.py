"""Builds an unbiased population template."""
