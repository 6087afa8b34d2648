"""Training runs and their trainers, on numpy arrays."""
