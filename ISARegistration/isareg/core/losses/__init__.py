"""The terms of the objective function."""
