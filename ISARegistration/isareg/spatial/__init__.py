"""SimpleITK operations on images and transforms. Nothing here accesses files."""
