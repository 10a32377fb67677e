"""Seeded sets, and a kernel's matrix on them."""

import numpy as np

from distkernels.kernels.batch import Batch
from distkernels.sets import Sets


def random_sets(sizes, width, seed=0, offset=0.0, scale=1.0):
    random, spread = np.random.default_rng(seed), np.linspace(1, 0.1, width)
    sets = (random.normal(size=(n, width)) * spread + random.normal(size=width) for n in sizes)
    return Sets.from_arrays(offset + scale * frames for frames in sets)


def matrix(kernel, device, rows, columns=None):
    represented = kernel.represent(Batch(rows, device))
    return kernel.tile(
        represented, represented if columns is None else kernel.represent(Batch(columns, device))
    )


def assert_close(found, wanted, share=1e-4):
    """Equal within a share of the mean entry."""
    np.testing.assert_allclose(found, wanted, rtol=0, atol=share * np.abs(wanted).mean())
