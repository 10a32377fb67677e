"""The errors that a user can mend. Each message names the culprit and the remedy."""

import importlib
import os
import re
from types import ModuleType

_SECRET_NAME = re.compile(r"(SECRET|TOKEN|PASSWORD|(ACCESS|ACCOUNT|SECRET)_KEY(_ID)?)$")
_IN_A_REQUEST = re.compile(
    r"(?<=://)[^/\s]+(?=@)|(?:(?<=Credential=)|(?<=Signature=)|(?<=Token=))[^\s&,'\"]+"
)
_SHORTEST = 8
"""A shorter value is a switch or a placeholder, which ordinary words might contain."""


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


def redacted(text: str) -> str:
    """A message without the secrets of this process's environment, of URLs and of signed requests."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(secret := value.strip()) >= _SHORTEST:
            text = text.replace(secret, "***")
    return _IN_A_REQUEST.sub("***", text)
