"""The public functions that `isareg` exports."""
