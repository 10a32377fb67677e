"""Compiled solvers for the kernels that optimise something for each pair of sets."""
