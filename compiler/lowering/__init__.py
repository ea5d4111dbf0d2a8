"""From kernels of tc ops to native code."""
