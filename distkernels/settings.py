"""Typed parameters, and the user's overrides of them.

A parameter is a field of a frozen dataclass that stands beside the maths it controls. Its full name is
``section.field``, as in ``--set dmk.anchors=5``.
"""

import dataclasses
import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from distkernels.errors import InputError

Scalar = bool | int | float | str
Overrides = Mapping[str, Scalar] | Iterable[str] | None
"""Settings as users give them: by full name, or as ``NAME=VALUE``."""
T = TypeVar("T")

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parameter(
    default: T, doc: str, *, low: float = -math.inf, high: float = math.inf, choices: Sequence[str] = ()
) -> T:
    """Declare a dataclass field that users may set. It has its default's type; bounds are inclusive."""
    rules = {"doc": doc, "low": low, "high": high, "choices": choices}
    return dataclasses.field(default=default, metadata=rules)


def parameters(owner: Any) -> dict[str, dataclasses.Field[Any]]:
    """The fields of a dataclass that were declared with `parameter`."""
    return {field.name: field for field in dataclasses.fields(owner) if "doc" in field.metadata}


def values_of(owner: Any) -> dict[str, Scalar]:
    """The current value of each parameter of a dataclass instance."""
    return {name: getattr(owner, name) for name in parameters(owner)}


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the closest known one, or else a list."""
    known = list(known)
    close = difflib.get_close_matches(word, known, n=1)
    listed = ", ".join(known[:40]) + ", ..." * (len(known) > 40)
    return f"did you mean '{close[0]}'?" if close else f"choose from {listed}."


def flag(name: str) -> str:
    """An option as the command line spells it."""
    return "--" + name.replace("_", "-")


def split_list(words: str | Iterable[str]) -> list[str]:
    """The distinct items of ``"a, b"`` or ``["a", "b"]``, in order."""
    items = words.split(",") if isinstance(words, str) else words
    return list(dict.fromkeys(item.strip() for item in items if item.strip()))


@dataclasses.dataclass(frozen=True)
class Settings:
    """Overrides by full name. Values may be text, as typed on a command line."""

    values: Mapping[str, Scalar] = dataclasses.field(default_factory=dict)

    @classmethod
    def parse(cls, given: Overrides) -> Self:
        """Read a mapping, or items of the form ``NAME=VALUE``."""
        if given is None or isinstance(given, Mapping):
            return cls(dict(given or {}))
        values = {}
        for item in [given] if isinstance(given, str) else given:
            name, equals, value = item.partition("=")
            if not equals:
                raise InputError(f"Setting '{item}' has no value; write NAME=VALUE, as in dmk.anchors=5.")
            values[name.strip()] = value.strip()
        return cls(values)

    def build(self, section: str, owner: type[T]) -> T:
        """An instance of the dataclass `owner`, with the overrides of `section`."""
        given = {
            name: _convert(f"{section}.{name}", self.values[f"{section}.{name}"], field)
            for name, field in parameters(owner).items()
            if f"{section}.{name}" in self.values
        }
        return owner(**given)

    def check(self, sections: Mapping[str, type]) -> None:
        """Refuse a name that none of `sections` has, or a value that its parameter does not allow."""
        known = [f"{section}.{name}" for section, owner in sections.items() for name in parameters(owner)]
        for name in self.values:
            if name not in known:
                raise InputError(f"There is no setting '{name}' here; {suggest(name, known)}")
        for section, owner in sections.items():
            self.build(section, owner)


def _convert(name: str, value: Scalar, field: dataclasses.Field[Any]) -> Scalar:
    kind: type = type(field.default)
    rules = field.metadata
    try:
        converted = _TRUTHS[str(value).lower()] if kind is bool else kind(str(value))
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise InputError(f"Setting {name} must be {wanted}, not '{value}'.") from None
    if rules["choices"] and converted not in rules["choices"]:
        raise InputError(f"Setting {name} cannot be '{value}'; {suggest(str(value), rules['choices'])}")
    if kind in (int, float) and not (math.isfinite(converted) and rules["low"] <= converted <= rules["high"]):
        raise InputError(f"Setting {name} must be from {rules['low']:g} to {rules['high']:g}, not {value}.")
    return converted
