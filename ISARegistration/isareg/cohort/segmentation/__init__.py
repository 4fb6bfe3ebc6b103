"""Multi-atlas segmentation: labels an image from labelled volumes that are registered to it."""
