"""Which axis of a MATLAB variable counts sets, and which frames. Where the shapes do not tell, an error asks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distkernels.features.base import parse_size
from distkernels.read_options import ReadOptions

Texts = list[str | None]


class LayoutError(Exception):
    """The options do not say how to read the file. The caller adds what the file holds."""


@dataclass(frozen=True, eq=False)
class MatlabSet:
    values: NDArray[Any]
    place: str
    """Where it stands in the file: ``train/3``."""
    label: str | None = None
    name: str | None = None
    frame_axis: int | None = None


def split(
    variable: str, value: NDArray[Any], labels: Texts | None, names: Texts | None, options: ReadOptions
) -> list[MatlabSet]:
    """The sets of a variable. `labels` and `names` have an item for each set, or for each frame."""
    axis = _given_axis(options)
    length = len(labels or names or ()) or None
    if value.dtype == object:
        return _by_set(variable, list(_leaves(value)), labels, names, axis)
    for given, option in ((axis, "--frame-axis"), (options.set_axis and options.set_axis - 1, "--set-axis")):
        if given is not None and given >= value.ndim:
            raise LayoutError(f"'{variable}' has only {value.ndim} axes; mend {option}")
    fitting = [i for i, size in enumerate(value.shape) if size == length]
    if length and not fitting:
        raise LayoutError(
            f"no axis of '{variable}' fits {length} labels or names; mend --label-variable or --set-variable"
        )

    if value.ndim == 2 and not options.set_axis:
        if not length:
            return [MatlabSet(value, variable, frame_axis=axis)]
        if axis is None and len(fitting) == 2:
            raise LayoutError(
                f"'{variable}' is square; say where its frames are with --frame-axis rows or columns"
            )
        return _by_frame(variable, value, labels, names, fitting[0] if axis is None else axis)
    if options.set_axis:
        set_axis = options.set_axis - 1
    elif axis in fitting:
        return _by_frame(variable, value, labels, names, axis)
    elif len(fitting) == 1 and (axis is not None or options.picture_shape):
        set_axis = fitting[0]
    elif axis == value.ndim - 1 and not length:
        return [MatlabSet(value, variable, frame_axis=axis)]
    else:
        raise LayoutError(
            f"say which axes of '{variable}' count its frames and sets, as in --frame-axis {value.ndim - 1} "
            f"--set-axis {value.ndim}; for a stack of pictures, give --frame-axis {value.ndim} alone"
        )
    if axis == set_axis:
        raise LayoutError("--frame-axis and --set-axis name the same axis; mend one")
    if axis is None and value.ndim > 2 and not options.picture_shape:
        raise LayoutError(f"say which axis of '{variable}' counts the frames of a set with --frame-axis")
    sets = list(np.moveaxis(value, set_axis, 0))
    return _by_set(variable, sets, labels, names, axis and axis - (axis > set_axis))


def frames_first(sets: list[MatlabSet], options: ReadOptions) -> list[MatlabSet]:
    """Unless given, the frames' axis is the only one whose length varies, or that is not a picture's."""
    shapes = {each.values.shape for each in sets if each.frame_axis is None}
    axes: list[int] = []
    if shapes:
        rank = max(map(len, shapes))
        sizes = [set(lengths) for lengths in zip(*(_padded(shape, rank) for shape in shapes), strict=True)]
        axes = [i for i in range(rank) if len(sizes[i]) > 1]
        if not axes and rank == 2 and options.picture_shape:
            height, width = parse_size(options.picture_shape)
            axes = [i for i in (0, 1) if sizes[1 - i] <= {height * width, 3 * height * width}]
        if len(axes) != 1:
            example = "--frame-axis rows or --frame-axis columns" if rank == 2 else f"--frame-axis {rank}"
            raise LayoutError(f"the shapes do not tell which axis counts frames; say it with {example}")

    rank = max(each.values.ndim for each in sets)
    found = []
    for each in sets:
        axis = axes[0] if each.frame_axis is None else each.frame_axis
        if axis >= rank:
            raise LayoutError(f"the sets have only {rank} axes; mend --frame-axis")
        values = each.values.reshape(_padded(each.values.shape, rank))
        found.append(replace(each, values=np.moveaxis(values, axis, 0), frame_axis=0))
    return found


def _padded(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """MATLAB drops trailing axes of length 1."""
    return shape + (1,) * (rank - len(shape))


def _given_axis(options: ReadOptions) -> int | None:
    if options.frame_axis is None:
        return None
    axis = {"rows": 0, "columns": 1, "1": 0, "2": 1, "3": 2, "4": 3}.get(str(options.frame_axis).lower())
    if axis is None:
        raise LayoutError(f"--frame-axis must be rows, columns, or 1 to 4, not '{options.frame_axis}'")
    return axis


def _leaves(cell: NDArray[Any]) -> Iterator[Any]:
    """The contents of a cell and of the cells within it, in MATLAB's order."""
    for item in cell.ravel(order="F"):
        yield from _leaves(item) if isinstance(item, np.ndarray) and item.dtype == object else [item]


def holds_frames(value: NDArray[Any]) -> bool:
    """Whether this is a matrix or larger array of numbers, or a cell with one."""
    if value.dtype == object:
        return any(isinstance(item, np.ndarray) and holds_frames(item) for item in value.flat)
    return value.dtype.kind in "biufc" and sum(size > 1 for size in value.shape) > 1


def _by_set(
    variable: str, sets: list[Any], labels: Texts | None, names: Texts | None, axis: int | None
) -> list[MatlabSet]:
    for texts, option in ((labels, "--label-variable"), (names, "--set-variable")):
        if texts and len(texts) != len(sets):
            raise LayoutError(
                f"'{variable}' has {len(sets)} sets, but {option} has {len(texts)} items; mend it"
            )
    for i, values in enumerate(sets):
        if isinstance(values, str) or values.dtype.kind == "V":
            raise LayoutError(f"item {i + 1} of '{variable}' is not numbers; choose another --variable")
    blank: Texts = [None] * len(sets)
    items = enumerate(zip(sets, labels or blank, names or blank, strict=True), 1)
    return [MatlabSet(values, f"{variable}/{i}", label, name, axis) for i, (values, label, name) in items]


def _by_frame(
    variable: str, value: NDArray[Any], labels: Texts | None, names: Texts | None, axis: int
) -> list[MatlabSet]:
    """Frames with the same label and name are one set."""
    n_frames = value.shape[axis]
    if any(texts and len(texts) != n_frames for texts in (labels, names)):
        raise LayoutError(
            f"'{variable}' has {n_frames} frames, but not so many labels or names; mend --frame-axis"
        )
    members: dict[tuple[str | None, str | None], list[int]] = {}
    for i, key in enumerate(zip(labels or [None] * n_frames, names or [None] * n_frames, strict=True)):
        members.setdefault(key, []).append(i)
    restarts = len({name for _, name in members}) < len(members)  # set 1 of each class, say
    frames = np.moveaxis(value, axis, 0)
    return [
        MatlabSet(
            frames[rows], f"{variable}/{label}", label, name and (f"{label}/{name}" if restarts else name), 0
        )
        for (label, name), rows in members.items()
    ]
