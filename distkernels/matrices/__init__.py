"""Kernel matrices: planning their tiles, computing them, and reusing the values that are known."""
