"""Holding the fast path against the reference."""

import numpy as np

from distkernels.kernels import KERNELS
from distkernels.kernels.match import Dmk
from tests.kernels.making import matrix
from tests.reference import kernels as reference


def ready(name, sets):
    """A kernel with its defaults. For `dmk`, the anchors are the first set's first frame and two means."""
    if name != "dmk":
        return KERNELS[name]()
    return Dmk(centres=np.array([sets[0][0], sets[len(sets) - 1].mean(axis=0), sets.frames.mean(axis=0)]))


def expected(kernel, rows, columns=None):
    options = {"anchors": kernel.centres} if kernel.name == "dmk" else {}
    return reference.pairwise(kernel.name, list(rows), columns and list(columns), **options)


def assert_matches_reference(kernel, device, sets, share):
    """Equal within a share of the mean entry, or within the kernel's stated noise."""
    found, wanted = matrix(kernel, device, sets), expected(kernel, sets)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, wanted, rtol=0, atol=share * np.abs(wanted).mean() + kernel.noise(sets))
