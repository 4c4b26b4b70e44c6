"""What can be said of a fit: its summary, its standard errors, and a test of its size."""
