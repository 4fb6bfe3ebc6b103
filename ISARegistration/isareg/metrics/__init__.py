"""Quality metrics of a transform."""
