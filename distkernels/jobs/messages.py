"""Listening to what one job logs, whatever the program has chosen to show and whatever other jobs it runs."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distkernels.progress import log


class _Tap(logging.Filter):
    """Lets the logger make every message, and passes on to its handlers those that they would have had."""

    def __init__(self) -> None:
        super().__init__()
        self._listeners: dict[int, Callable[[str], None]] = {}
        self._lock = threading.Lock()
        self._level = self._shown = logging.NOTSET

    def filter(self, record: logging.LogRecord) -> bool:
        if listener := self._listeners.get(threading.get_ident()):
            listener(record.getMessage())
        return record.levelno >= self._shown

    @contextmanager
    def listening(self, listener: Callable[[str], None]) -> Iterator[None]:
        """Give `listener` what this thread logs during the block."""
        with self._lock:
            if not self._listeners:
                self._level, self._shown = log.level, log.getEffectiveLevel()
                log.addFilter(self)
                log.setLevel(min(logging.INFO, self._shown))
            self._listeners[threading.get_ident()] = listener
        try:
            yield
        finally:
            with self._lock:
                self._listeners.pop(threading.get_ident(), None)
                if not self._listeners:
                    log.setLevel(self._level)
                    log.removeFilter(self)


listening = _Tap().listening
