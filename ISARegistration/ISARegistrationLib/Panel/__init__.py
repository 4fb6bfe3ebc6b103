"""The Qt widgets. Sections share only the parameter node and the logic."""
