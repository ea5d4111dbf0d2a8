"""The NumPy frontend."""
