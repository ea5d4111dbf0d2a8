"""What the CPU and GPU generators share: a kernel's linalg ops, read at symbolic indices.

A kernel's linalg ops are never stored one by one. `reader` computes any of them at the index where
it is needed, so a generator only decides the loops, and which few values to hold on to.
"""
