"""Devices, tensors and threads."""
