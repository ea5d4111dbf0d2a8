"""Passes from tc to tc."""
