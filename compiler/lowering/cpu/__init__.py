"""The CPU back end: linalg kernels to scf and vector."""
