"""What a job was asked to do, as JSON that means the same in any process."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from distkernels.commands import COMMANDS
from distkernels.features import is_model_folder
from distkernels.locations import Location, absolute
from distkernels.settings import split_list

_NAMELESS = {"method", "classifier", "kernels", "features", "device", "set", "settings"}
"""Options whose text cannot name a set."""


@dataclass(frozen=True)
class Request:
    command: str
    settings: Mapping[str, Any]
    """The command's paths and options, by the names of the client's keywords."""
    omitted: Sequence[str] = ()
    """The keywords that are not in `settings`. With any, the job cannot be run from its record."""

    @classmethod
    def of(cls, command: str, arguments: Mapping[str, Any]) -> Self:
        settings: dict[str, Any] = {}
        omitted, paths = [], COMMANDS[command].paths
        for name, value in arguments.items():
            if name in paths and isinstance(value, str | os.PathLike | Location):
                settings[name] = Location.of(value).url
            elif name in COMMANDS[command].data and value is not None:
                omitted.append(name)
            elif name == "features" and command == "ingest" and value is not None:
                settings[name] = [_absolute_model(each) for each in split_list(value)]
            else:
                try:
                    settings[name] = _plain(value)
                except TypeError:
                    omitted.append(name)
        return cls(command, settings, omitted)

    @property
    def locations(self) -> list[Location]:
        """Everything that the job reads or writes."""
        paths = COMMANDS[self.command].paths
        return [Location(url) for name, url in self.settings.items() if name in paths and url]

    @property
    def target(self) -> str | None:
        """The path that says most about the job: what it writes, or else what it consults."""
        return next((self.settings[n] for n in COMMANDS[self.command].stores if self.settings.get(n)), None)

    def without_names(self) -> Self:
        """A copy without the settings whose text could name a set."""
        safe = {*_NAMELESS, *COMMANDS[self.command].stores}
        kept = {k: v for k, v in self.settings.items() if k in safe or not isinstance(v, str | list | dict)}
        return replace(
            self, settings=kept, omitted=[*self.omitted, *(k for k in self.settings if k not in kept)]
        )


def _absolute_model(feature: str) -> str:
    return absolute(feature) if is_model_folder(feature) else feature


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's numbers
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, Iterable) and iter(value) is not value:  # reading an iterator would use it up
        return [_plain(each) for each in value]
    raise TypeError(type(value))
