"""Numerical operations on tensors."""
