"""The variables of a MATLAB 5 or 7.3 file, in one form and with MATLAB's own shapes.

A variable is an array of numbers, or an array of objects for a cell or for lines of text. A structure's
field is a variable of its own, called ``structure.field``.
"""

from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from distkernels.errors import import_extra
from distkernels.locations import Location
from distkernels.readers.opening import decoding, open_file

Variables = dict[str, NDArray[Any]]

_OTHER = np.empty((0, 0), "V1")
"""Stands for what is neither numbers nor text: a table, a string object, a function."""


def load(file: Location, wanted: Callable[[str], bool]) -> Variables:
    """The variables whose top-level names are `wanted`."""
    with decoding(file, "a MATLAB file"), open_file(file) as data:
        is_hdf5 = data.read(128)[124:] in (b"\0\2IM", b"\2\0MI")
        data.seek(0)
        return dict(_load_hdf5(file, data, wanted) if is_hdf5 else _load_classic(data, wanted))


def describe(value: NDArray[Any]) -> str:
    """As ``1×40 cell of 400×41``."""
    shape = "×".join(map(str, value.shape))
    if value.dtype != object:
        return "neither numbers nor text" if value.dtype.kind == "V" else shape
    first = next(value.flat, "")
    return f"{shape} text" if isinstance(first, str) else f"{shape} cell of {describe(first)}"


def _cell(items: list[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _top(value: Any) -> NDArray[Any]:
    return _cell([value], (1, 1)) if isinstance(value, str) else value


def _lines(lines: list[str]) -> Any:
    """One line is a text, and the padded rows of a character matrix are a column of texts."""
    return _cell([line.rstrip() for line in lines], (len(lines), 1)) if len(lines) > 1 else "".join(lines)


def _load_classic(data: IO[bytes], wanted: Callable[[str], bool]) -> Iterator[tuple[str, NDArray[Any]]]:
    import scipy.io

    names = [name for name, _, _ in scipy.io.whosmat(data) if wanted(name) and not name.startswith("__")]
    loaded = scipy.io.loadmat(data, variable_names=names, spmatrix=False)
    for name in names:
        yield from _fields(name, loaded[name])


def _fields(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if type(value) is np.ndarray and value.dtype.names:
        for field in value.dtype.names:
            yield from _fields(f"{name}.{field}", value[field].item() if value.size == 1 else value[field])
    else:
        yield name, _top(_classic(value))


def _classic(value: Any) -> Any:
    if hasattr(value, "toarray"):
        return value.toarray()
    if type(value) is not np.ndarray or value.dtype.names:
        return _OTHER
    if value.dtype == object:
        return _cell([_classic(item) for item in value.flat], value.shape)
    return _lines(value.ravel().tolist()) if value.dtype.kind == "U" else _numbers(value)


def _numbers(value: NDArray[Any]) -> NDArray[Any]:
    """MATLAB saves zeros and ones as bytes. As pictures they are black and white, not all but black."""
    return value.view(bool) if value.dtype == np.uint8 and value.max(initial=0) == 1 else value


def _load_hdf5(
    file: Location, data: IO[bytes], wanted: Callable[[str], bool]
) -> Iterator[tuple[str, NDArray[Any]]]:
    h5py = import_extra("h5py", "matlab", f"Reading {file}, a MATLAB 7.3 file,")

    def read(node: Any) -> Any:
        if isinstance(node, h5py.Group):
            return _OTHER
        # Only unsigned integers can stand for something other than numbers.
        marks = dict(node.attrs) if node.dtype.kind == "u" else {}
        kind = marks.get("MATLAB_class")
        if "MATLAB_object_decode" in marks:
            return _OTHER
        if node.external or node.is_virtual:
            raise ValueError(f"{node.name} refers to another file")
        if marks.get("MATLAB_empty"):
            return "" if kind == b"char" else np.empty((0, 0))
        value = node[()].T
        if value.dtype == object:
            return _cell([read(root[reference]) for reference in value.flat], value.shape)
        if kind == b"char":
            return _lines([row.astype("<u2").tobytes().decode("utf-16-le") for row in value])
        return _OTHER if value.dtype.names else _numbers(value)

    def members(group: Any, prefix: str) -> Iterator[tuple[str, NDArray[Any]]]:
        for name in group:
            is_wanted = prefix or (wanted(name) and name[0] != "#")
            if is_wanted and type(group.get(name, getlink=True)) is h5py.HardLink:
                if group[name].attrs.get("MATLAB_class") == b"struct" and isinstance(group[name], h5py.Group):
                    yield from members(group[name], f"{prefix}{name}.")
                else:
                    yield prefix + name, _top(read(group[name]))

    with h5py.File(data, "r") as root:
        yield from members(root, "")
