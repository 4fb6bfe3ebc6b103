"""The Slicer side. It never imports torch, and only `Panel` imports Qt."""
