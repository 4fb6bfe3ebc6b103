"""The ISA network: training and inference."""
