"""The quality report of one pair, as a self-contained HTML page."""
