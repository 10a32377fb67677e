"""The errors that a user can mend. Each message names the culprit and the remedy."""

import importlib
from types import ModuleType


class DistkernelsError(Exception):
    """Base of every error that the user can mend."""


class InputError(DistkernelsError, ValueError):
    """Bad data, a bad option or a wrong path."""


class IntegrityError(DistkernelsError):
    """Stored data is missing or damaged."""


class StorageError(DistkernelsError):
    """A file system refused a read or a write."""


class ConflictError(DistkernelsError):
    """Another writer got there first."""


class ClusterError(DistkernelsError):
    """A dask cluster cannot run the job."""


class JobError(DistkernelsError):
    """A job was cancelled or lost, or its result is not on record."""


def kind_of(error: BaseException) -> str:
    """The name of the error's nearest class in this module, which any process can raise again, or else its own."""
    return next((cls for cls in type(error).__mro__ if cls.__module__ == __name__), type(error)).__name__


def reason_of(error: Exception) -> str:
    """A library's error, as a phrase for a message."""
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the '{extra}' extra; in the distkernels checkout, run: pip install '.[{extra}]'"
        ) from error
