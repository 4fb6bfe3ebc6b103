"""What the slice, 3D and plot views show. No module here starts a job."""
