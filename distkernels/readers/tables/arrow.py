"""From Arrow's columns to NumPy's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distkernels.readers.arrays import text_of


def texts_of(column: Any) -> NDArray[Any]:
    """(n,) strings, empty where a value is missing."""
    if hasattr(column, "dictionary"):
        column = column.dictionary_decode()
    coded = column.dictionary_encode(null_encoding="encode")
    words = [text_of(value) or "" for value in coded.dictionary.to_pylist()]
    return np.array(words, object)[np.from_dlpack(coded.indices).astype(np.intp)]


def block_of(columns: Sequence[Any]) -> NDArray[Any]:
    """(n, d) values of d columns. A missing one becomes NaN, which is refused with its set's name."""
    import pyarrow

    floats = [
        each if each.type == pyarrow.float32() else each.cast("float64", safe=False) for each in columns
    ]
    return np.asarray(pyarrow.record_batch(floats, names=[""] * len(floats)).to_tensor(null_to_nan=True))
