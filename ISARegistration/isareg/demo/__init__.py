"""A registration with a known ground truth, and its picture."""
