"""Runs engine processes and steps tasks from the event loop. It knows nothing of node types."""
