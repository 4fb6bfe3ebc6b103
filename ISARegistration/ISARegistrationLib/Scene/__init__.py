"""MRML nodes, and their conversion to and from the engine's images, transforms and files."""
