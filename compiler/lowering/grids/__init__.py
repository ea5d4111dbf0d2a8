"""Users' kernels, as native code.

A program runs like a small host function, whose buffers are static: in a thread's scratch on a CPU,
and in a block's shared memory on a GPU. `program` lowers its control flow and calls, `transfers`
its accesses, and `thread` and `block` say who does each element's work. `launch` runs the
programs of a grid, and `faults` reports the first that fails a check.
"""
