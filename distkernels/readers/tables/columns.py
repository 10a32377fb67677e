"""Which columns of a table are features. An id or a time never becomes one unless the user names it."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distkernels.errors import InputError
from distkernels.read_options import ReadOptions
from distkernels.readers.entries import Skips
from distkernels.readers.tables.base import Table, folded, listed

_BOOKKEEPING = re.compile(
    r"(|#|unnamed \d+|index level \d+|(.+ )?(id|uuid|timestamp)|(id|timestamp) .+|index|idx|date|datetime"
    r"|(frame|row|sample)( ?(id|no|nr|num|number|index|idx|time))?"
    r"|time( ?(s|ms|us|ns|sec|seconds|stamp|step))?)"
)


def choose_columns(
    table: Table, roles: Collection[int], known: Sequence[str] | None, options: ReadOptions, skipped: Skips
) -> list[int]:
    """The columns called `known`, those of the options, or else all numeric ones but ids and times."""
    ignored = set(_matching(table, options.ignore_columns, "--ignore-columns"))
    free = [column for column in range(len(table.names)) if column not in roles and column not in ignored]
    if known is not None:
        chosen = [table.require(name, "give it the columns that the gallery was made from") for name in known]
    elif options.columns:
        chosen = sorted(set(_matching(table, options.columns, "--columns")) & set(free))
    else:
        reasons = {column: _reason_against(table, column) for column in free}
        for column, reason in reasons.items():
            if reason and (table.names[column] or table.kind(column) != "text"):
                skipped.add(reason, [table.names[column] or "(unnamed)"])
        free = [column for column in free if not reasons[column]]
        chosen = [column for column in free if table.kind(column) == "list"] or free
    if not chosen:
        raise InputError(
            f"{table.source} has no numeric columns among {listed(table.names)}; name them with --columns."
        )
    if len(chosen) > 1 and any(table.kind(column) == "list" for column in chosen):
        names = listed([table.names[column] for column in chosen])
        raise InputError(f"{table.source} has lists among {names}; choose one such column with --columns.")
    if len({table.names[column] for column in chosen}) < len(chosen):
        for column in chosen:
            table.find(table.names[column])
    unused = sorted(set(free) - set(chosen))
    skipped.add("columns that are not features", filter(None, (table.names[column] for column in unused)))
    return chosen


def _matching(table: Table, globs: Sequence[str], option: str) -> list[int]:
    """The columns that any of the names, globs or comma-separated lists of them selects."""
    found = []
    for item in globs:
        for glob in [item] if table.find(item) is not None else item.split(","):
            matches = [
                i for i, name in enumerate(table.names) if name and fnmatchcase(folded(name), folded(glob))
            ]
            exact = table.find(glob)
            found += matches if exact is None and matches else [table.require(glob, f"mend {option}")]
    return found


def _reason_against(table: Table, column: int) -> str | None:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", table.names[column])
    if _BOOKKEEPING.fullmatch(folded(re.sub(r"[_.:()\[\]-]", " ", name))):
        return "id and time columns (--columns takes them)"
    return "columns without numbers" if table.kind(column) == "text" else None


def refuse_counters(table: Table, columns: Sequence[int], sets: NDArray[Any], values: NDArray[Any]) -> None:
    """Refuse a column that behaves as an id or a time does, whatever it is called, in a table's first rows.

    Such a column counts the rows, only ever rises within a set, or is a whole number that is fixed within
    each set. If all that vary do so, none stands out as bookkeeping.
    """
    order = np.argsort(sets, kind="stable")
    within = np.diff(sets[order]) == 0
    with np.errstate(invalid="ignore"):
        steps = np.diff(values[order], axis=0)[within] if within.any() else np.diff(values, axis=0)
        varies = np.ptp(values, axis=0) > 0
    rises = (steps == 1).all(axis=0) & (len(steps) >= 4) | (steps > 0).all(axis=0) & (len(steps) >= 24)
    fixed = (steps == 0).all(axis=0) & (len(steps) >= 8) & varies & (values == np.rint(values)).all(axis=0)
    if (rises | fixed).any() and not (rises | fixed | ~varies).all():
        place = int(np.argmax(rises | fixed))
        name = table.names[columns[place]]
        habit = "only ever rises" if rises[place] else "is one whole number within each set"
        raise InputError(
            f"Column '{name}' of {table.source} {habit}, as an id or a time does. Leave it out with "
            f"--ignore-columns '{name}', or name the features with --columns."
        )
