"""A folder that checks and times the GPU back end on a machine without the compiler.

`build` makes it. The other modules go into it, and so import only torch and the runtime.
"""
