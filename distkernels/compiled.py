"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core import event

from distkernels.progress import log

F = TypeVar("F", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[F], F]:
    """`numba.njit`, cached on disk and free of the interpreter lock, so that tiles run in threads.

    Where the install folder is read-only, numba keeps the cache in the user's cache folder.
    """
    return numba.njit(**{"cache": True, "nogil": True, "error_model": "numpy"} | options)


class _Notice(event.Listener):
    """Explains the wait, once, when a function is not in the cache."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("distkernels."):
            self.given = True
            log.warning("Compiling for this machine; later runs skip this.")

    def on_end(self, ended: Any) -> None:
        """Nothing to say."""


event.register("numba:compile", _Notice())
