"""MATLAB files: cells of matrices, 3-D and 4-D arrays, or rows with labels."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from distkernels.errors import InputError
from distkernels.locations import Location
from distkernels.read_options import ReadOptions
from distkernels.readers.arrays import text_of
from distkernels.readers.entries import Entry, InMemory, Listing, Skips
from distkernels.readers.matlab.layouts import LayoutError, Texts, frames_first, holds_frames, split
from distkernels.readers.matlab.variables import Variables, describe, load
from distkernels.readers.patterns import compile_pattern

_LABEL_WORD = re.compile(r"labels?|gnd|class(es)?|(?<![a-z])y|y$", re.IGNORECASE)


def scan_matlab(file: Location, options: ReadOptions) -> Listing:
    """The chosen variables are loaded whole."""
    globs = [glob.strip() for item in options.variable for glob in item.split(",")]
    tops = [name.partition(".")[0] for name in (*globs, options.label_variable, options.set_variable) if name]

    def is_wanted(name: str) -> bool:
        return not globs or bool(_LABEL_WORD.search(name)) or any(fnmatchcase(name, top) for top in tops)

    variables = load(file, is_wanted)
    try:
        return _listing(variables, globs, options)
    except LayoutError as problem:
        everything = load(file, bool) if globs else variables
        held = [f"{name} ({describe(value)})" for name, value in everything.items()]
        more = f" and {len(held) - 12} more" if len(held) > 12 else ""
        raise InputError(f"{file} holds {', '.join(held[:12]) or 'nothing'}{more}: {problem}.") from None


def _listing(variables: Variables, globs: list[str], options: ReadOptions) -> Listing:
    pattern = compile_pattern(options.label_from_name, ["label"]) if options.label_from_name else None
    chosen = _choose(variables, globs, pattern)
    label_variable = options.label_variable
    if not (label_variable or pattern or options.sets_per_label) and len(chosen) == 1:
        label_variable = _usual_labels(variables, chosen[0])
    if len(chosen) > 1 and (label_variable or options.set_variable):
        raise LayoutError("--label-variable and --set-variable go with one --variable; ingest each in turn")
    labels, names = _texts(variables, label_variable), _texts(variables, options.set_variable)

    sets = []
    for variable in chosen:
        found = split(variable, variables[variable], labels, names, options)
        if pattern and (match := pattern.fullmatch(variable)):
            found = [replace(each, label=match["label"]) for each in found]
        sets += found
    skipped = Skips()
    skipped.add("empty cells", (each.place for each in sets if not each.values.size))
    used = *chosen, label_variable, options.set_variable
    skipped.add("unused variables", (name for name in variables if name not in used))
    sets = [each for each in sets if each.values.size]
    if not sets:
        raise LayoutError("every set is empty; choose another --variable")
    sets = frames_first(sets, options)

    entries = [Entry(each.name or each.place, InMemory(each.values), each.label) for each in sets]
    first = sets[0].values
    description = (
        f"MATLAB: frames of {'×'.join(map(str, first.shape[1:]))} values from "
        f"{', '.join(chosen) if len(chosen) < 4 else f'{len(chosen)} variables'}"
        + (f", labels from {label_variable}" if label_variable else "")
    )
    named = names is not None and None not in names
    return Listing(entries, description, first.ndim > 2, skipped, named=named)


def _choose(variables: Variables, globs: list[str], pattern: re.Pattern[str] | None) -> list[str]:
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in variables):
            raise LayoutError(f"none is called '{glob}'; mend --variable")
    if globs:
        chosen = [name for name in variables if any(fnmatchcase(name, glob) for glob in globs)]
    else:
        chosen = [name for name, value in variables.items() if holds_frames(value)]
    if pattern:
        chosen = list(filter(pattern.fullmatch, chosen))
        if not chosen:
            raise LayoutError("no variable with frames matches --label-from-name; mend it")
    if not chosen or (len(chosen) > 1 and not globs and not pattern):
        raise LayoutError("say which holds the frames with --variable")
    return chosen


def _usual_labels(variables: Variables, chosen: str) -> str | None:
    """The variable named as labels are, such as ``gnd``, or ``train_labels`` beside ``X_train``."""
    alone = sum(map(holds_frames, variables.values())) == 1
    found = []
    for name, value in variables.items():
        words = re.findall(r"[a-z0-9]+", _LABEL_WORD.sub(" ", name).lower())
        belongs = all(word in chosen.lower() for word in words) and (alone or bool(words))
        could_be_labels = name != chosen and value.size > 1 and not holds_frames(value)
        if _LABEL_WORD.search(name) and belongs and could_be_labels:
            found.append(name)
    if len(found) > 1:
        raise LayoutError(f"both {found[0]} and {found[1]} could be the labels; choose with --label-variable")
    return found[0] if found else None


def _texts(variables: Variables, name: str | None) -> Texts | None:
    if name is None:
        return None
    if name not in variables:
        raise LayoutError(f"none is called '{name}'; mend --label-variable or --set-variable")
    items = variables[name].ravel(order="F")
    if not items.size or any(isinstance(item, np.ndarray) and item.size > 1 for item in items):
        raise LayoutError(f"'{name}' must hold one number or text for each set or frame; choose another")
    return [text_of(next(item.flat, None) if isinstance(item, np.ndarray) else item) for item in items]
