"""Seeded damage to each kind of file that tensorc reads. See `python -m mutations --help`.

A kind is a module `KIND_files`, which defines:

write_seeds(folder)      writes valid files, and returns their paths
header_bytes(seed)       how many of its first bytes say what the others are
edit(content, draw)      the content with one field changed, by one who knows the format
use(path, seed)          opens the mutant of `seed` at `path`, and computes with it
"""

KINDS = ("artifact", "mlir", "onnx", "gguf")
