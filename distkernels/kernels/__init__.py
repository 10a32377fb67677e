"""Kernels between sets, by name."""

from typing import TYPE_CHECKING, TypeVar

from distkernels.plugins import Registry

if TYPE_CHECKING:
    from distkernels.kernels.base import Kernel

K = TypeVar("K", bound="type[Kernel]")

KERNELS: "Registry[Kernel]" = Registry(
    "kernel",
    {
        "affine": "distkernels.kernels.affine:Affine",
        "sanp": "distkernels.kernels.sanp:Sanp",
        "mean": "distkernels.kernels.mean:Mean",
        "subspace": "distkernels.kernels.subspace:Subspace",
        "logeuclid": "distkernels.kernels.logeuclid:Logeuclid",
        "cholesky": "distkernels.kernels.cholesky:Cholesky",
        "riemann": "distkernels.kernels.riemann:Riemann",
        "manifold": "distkernels.kernels.manifold:Manifold",
        "dmk": "distkernels.kernels.match:Dmk",
        "smk": "distkernels.kernels.match:Smk",
        "chisd": "distkernels.kernels.chisd:Chisd",
        "pairs": "distkernels.kernels.frames:Pairs",
        "maxsim": "distkernels.kernels.frames:Maxsim",
        "cosine": "distkernels.kernels.cosine:Cosine",
    },
)


def register_kernel(cls: K) -> K:
    """Make a subclass of `Kernel` known by its `name`. Works as a class decorator."""
    KERNELS.register(cls.name, cls)
    return cls
