"""Batched linear algebra that several kernels share."""
