"""The tc dialect: op records, builder, composites and interpreter."""
