"""A job's arguments as JSON that means the same in any process."""

from collections.abc import Iterable, Mapping
from typing import Any

from distkernels.commands import COMMANDS
from distkernels.features import is_model_folder
from distkernels.locations import Location, absolute, is_path
from distkernels.settings import split_list


def as_json(command: str, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The arguments that a record can hold, with absolute paths, and the names of the others."""
    settings: dict[str, Any] = {}
    omitted, paths = [], COMMANDS[command].paths
    for name, value in arguments.items():
        if name in paths and is_path(value):
            settings[name] = Location.of(value).url
        elif name in COMMANDS[command].data and value is not None:
            omitted.append(name)
        elif name == "features" and command == "ingest" and value is not None:
            settings[name] = [absolute(each) if is_model_folder(each) else each for each in split_list(value)]
        else:
            try:
                settings[name] = _plain(value)
            except TypeError:
                omitted.append(name)
    return settings, omitted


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
