"""Sets given as Python arrays, and the names and labels that go with arrays."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from distkernels.errors import InputError
from distkernels.readers.entries import Entry, Frames, InMemory, Listing


def scan_arrays(sets: Iterable[Any], labels: Any, names: Any, groups: Any) -> Listing:
    """Sets of (n, d) vectors or (n, h, w[, 3]) pictures."""
    arrays = []
    for i, given in enumerate(sets):
        try:
            values = np.asarray(given)
        except ValueError:
            raise InputError(f"The frames of set {i} differ in shape; give them all the same one.") from None
        if values.ndim < 2 or values.dtype.kind not in "biuf":
            raise InputError(
                f"Set {i} holds {values.dtype} values of shape {values.shape}; a set holds real numbers as "
                "(frames, features) or (frames, height, width[, 3]), and a lone frame x is x[None]."
            )
        arrays.append(values)
    if len({values.ndim > 2 for values in arrays}) > 1:
        raise InputError("Some sets hold vectors and some pictures; give one kind.")
    pictures = bool(arrays) and arrays[0].ndim > 2
    description = f"arrays of {'pictures' if pictures else 'vectors'}"
    return listing_of(list(map(InMemory, arrays)), description, pictures, labels, names, groups)


def listing_of(
    sets: Sequence[Frames],
    description: str,
    holds_pictures: bool,
    labels: Any,
    names: Any,
    groups: Any = None,
) -> Listing:
    """Sets with optional sequences of labels, names and groups. Without names, their positions stand in."""
    columns = {"names": names, "labels": labels, "groups": groups}
    found = [_texts(values, noun, len(sets)) for noun, values in columns.items()]
    if names is not None and None in found[0]:
        raise InputError(f"Set {found[0].index(None)} has an empty name; name every set, or none.")
    entries = [
        Entry(name or str(i), frames, label, group)
        for i, (frames, name, label, group) in enumerate(zip(sets, *found, strict=True))
    ]
    given = [] if labels is None else [label for label in labels if label is not None]
    integers = bool(given) and all(isinstance(one, Integral) and not isinstance(one, bool) for one in given)
    return Listing(entries, description, holds_pictures, integer_labels=integers, named=names is not None)


def _texts(values: Any, noun: str, count: int) -> list[str | None]:
    if values is None:
        return [None] * count
    if hasattr(values, "isna"):  # pandas has missing values of its own
        values = np.where(values.isna(), None, values.astype(object))
    items = np.asarray(values, dtype=object)
    if items.shape != (count,):
        raise InputError(
            f"There are {count} sets but the {noun} have shape {items.shape}; give one for each set."
        )
    return [text_of(item) for item in items]


def text_of(value: Any) -> str | None:
    """A name or label as text. None, NaN and empty text are no label, and 7.0 is ``7``."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, float | np.floating):
        value = None if np.isnan(value) else int(value) if value.is_integer() else value
    return None if value is None else str(value) or None
