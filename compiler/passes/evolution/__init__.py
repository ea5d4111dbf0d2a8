"""Tensor evolution."""
