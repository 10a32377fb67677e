"""The options that several commands share, declared once."""

import dataclasses
from collections.abc import Iterable
from inspect import Parameter
from typing import Annotated, Any

from typer import Option

from distkernels.read_options import ReadOptions
from distkernels.settings import flag


def _option(name: str, kind: Any, doc: str, metavar: str | None = None) -> Parameter:
    option = Option(flag(name), metavar=metavar, help=doc)
    default = False if kind is bool else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def _reading() -> Iterable[Parameter]:
    for field in dataclasses.fields(ReadOptions):
        kind = list[str] | None if field.default == () else field.type
        yield _option(field.name, kind, field.metadata["doc"] + ".", field.metadata["metavar"])


COMMON = [
    _option("json", bool, "Print the result as one JSON object."),
    _option("debug", bool, "Show the traceback of an error."),
]
PLACING = [
    _option("scheduler", str | None, "Run on this dask scheduler.", "ADDRESS"),
    _option(
        "tls", str | None, "The certificates for a tls:// scheduler. [default: $DISTKERNELS_TLS]", "FOLDER"
    ),
    _option(
        "workers", int | None, "Run on a local cluster of N; 0 is in this process. [default: by size]", "N"
    ),
    _option("detach", bool, "Print the job's id and return at once; the job goes on."),
]
KERNELS = _option(
    "kernels",
    list[str] | None,
    "Kernels, as in subspace,hog/logeuclid. A bare name means every feature.",
    "LIST",
)
FITTING = [
    _option("classifier", str | None, "The classifier. [default: klda]", "klda|svm"),
    KERNELS,
    _option("max_kernels", int | None, "Give at most N kernels a weight.", "N"),
    _option("landmarks", int | None, "Past N sets, compare with N of them only. [default: 4096]", "N"),
]
KNOWN = [
    _option(
        "false_reject", float | None, "Call this share of enrolled probes unknown. [default: 0.05]", "RATE"
    ),
    _option("false_accept", float | None, "Call this share of strangers known.", "RATE"),
    _option("threshold", float | None, "Call a probe known from this score.", "SCORE"),
]
PRUNING = [
    _option("prune", bool, "Remove the sets that are gone from the source."),
    _option("max_removed", str | None, "How much of the store --prune may take. [default: 10%]", "N|P%"),
    _option("readmit", bool, "Let back the sets and labels that `remove` took out."),
]
COMPUTING = [
    *PLACING,
    _option("device", str | None, "cpu, cuda, cuda:N or torch:cpu. [default: cpu]", "NAME"),
    _option("dry_run", bool, "Print what the job would take, and change nothing."),
    _option("seed", int | None, "The seed of every random choice. [default: 0]", "N"),
    _option("set", list[str] | None, "Set a parameter, as in dmk.anchors=5. May be repeated.", "NAME=VALUE"),
]
READING = list(_reading())
