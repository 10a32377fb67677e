"""Classify sets of pictures or vectors with learned set kernels.

Names are imported on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distkernels.errors import (
    ClusterError,
    ConflictError,
    DistkernelsError,
    InputError,
    IntegrityError,
    JobError,
    StorageError,
)

if TYPE_CHECKING:
    from distkernels.client import Client
    from distkernels.estimators import DMKClassifier, SKLClassifier
    from distkernels.features import Feature, View, register_feature
    from distkernels.index.resident import Index, open_index
    from distkernels.jobs.job import Job
    from distkernels.kernels import register_kernel
    from distkernels.kernels.base import Cost, Kernel
    from distkernels.kernels.representation import Ragged, Representation
    from distkernels.pairwise import pairwise_distances, pairwise_kernels
    from distkernels.settings import parameter

__version__ = "0.1.0"

__all__ = [
    "Client",
    "ClusterError",
    "ConflictError",
    "Cost",
    "DMKClassifier",
    "DistkernelsError",
    "Feature",
    "Index",
    "InputError",
    "IntegrityError",
    "Job",
    "JobError",
    "Kernel",
    "Ragged",
    "Representation",
    "SKLClassifier",
    "StorageError",
    "View",
    "open_index",
    "pairwise_distances",
    "pairwise_kernels",
    "parameter",
    "register_feature",
    "register_kernel",
]

_HOMES = {
    "client": ("Client",),
    "estimators": ("DMKClassifier", "SKLClassifier"),
    "features": ("Feature", "View", "register_feature"),
    "jobs.job": ("Job",),
    "kernels": ("register_kernel",),
    "kernels.base": ("Cost", "Kernel"),
    "kernels.representation": ("Ragged", "Representation"),
    "pairwise": ("pairwise_distances", "pairwise_kernels"),
    "settings": ("parameter",),
    "index.resident": ("Index", "open_index"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
