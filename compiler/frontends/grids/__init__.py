"""Users' kernels: the NumPy frontend traces each into a grid function.

`tensorc.language` has what a kernel may call beside NumPy. `tracing` makes the function, and
`launches` calls it, from traced code or from an entry point of its own.
"""
