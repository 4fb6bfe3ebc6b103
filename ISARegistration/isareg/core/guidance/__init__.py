"""Makes a registration follow corresponding landmarks and labels that the user gives."""
