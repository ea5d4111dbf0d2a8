"""Frontends: each turns a source into a tc-dialect model."""
