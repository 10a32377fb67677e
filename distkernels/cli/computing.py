"""The commands that compute."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from distkernels.cli import printing
from distkernels.cli.invocation import Invocation, command
from distkernels.cli.options import COMPUTING, FITTING, KERNELS, KNOWN, PRUNING, READING
from distkernels.index.predictions import Classification

Store = Annotated[str, Argument(help="A store, as `ingest` makes it.")]
Index = Annotated[str, Argument(help="An index, as `fit` makes it.")]


@command(PRUNING, READING, COMPUTING)
def ingest(
    call: Invocation,
    source: Annotated[
        str, Argument(help="A folder of pictures or videos, or a .npz, .npy, CSV, Parquet or .mat file.")
    ],
    store: Annotated[str, Argument(help="The store to create or update.")],
    features: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="Features of pictures, such as dinov2. [default: pixels,hog,lbp]"),
    ] = None,
) -> None:
    """Read sets into a store, or bring it up to date."""
    call.print(call.run())


@command([KERNELS], COMPUTING)
def gram(
    call: Invocation,
    store: Store,
    out: Annotated[str, Argument(help="The Zarr group to write.")],
    against: Annotated[
        str | None, Option(metavar="GALLERY", help="The store whose sets are the columns.")
    ] = None,
    distances: Annotated[bool, Option("--distances", help="Write distances rather than kernels.")] = False,
    index: Annotated[str | None, Option(metavar="PATH", help="Write this index's learned kernel.")] = None,
) -> None:
    """Write kernel matrices to a plain Zarr group."""
    call.print(call.run())


@command(FITTING, COMPUTING)
def fit(
    call: Invocation,
    store: Store,
    index: Annotated[str, Argument(help="The index to create, or to give a new generation.")],
    method: Annotated[
        str | None, Option(metavar="NAME", help="skl, dmk, average or skl-printed. [default: skl]")
    ] = None,
) -> None:
    """Learn kernel weights and a classifier from a store."""
    call.print(call.run())


@command(KNOWN, READING, COMPUTING)
def classify(
    call: Invocation,
    index: Index,
    probes: Annotated[str, Argument(help="A store, or anything that `ingest` reads.")],
    top: Annotated[int | None, Option(metavar="K", help="Rank the best K classes. [default: 1]")] = None,
    nearest: Annotated[
        int | None, Option(metavar="K", help="Name the K closest gallery sets. [default: 3]")
    ] = None,
    output: Annotated[
        str | None, Option(metavar="FILE", help="Write the predictions to a .csv or .json file.")
    ] = None,
) -> None:
    """Label sets with an index."""
    result = call.run()
    is_written = output and isinstance(result, Classification)
    call.print(result, partial(printing.show_classification, rows=False) if is_written else printing.show)


@command(PRUNING, READING, COMPUTING)
def reindex(
    call: Invocation,
    index: Index,
    source: Annotated[
        str | None, Option(metavar="PATH", help="Ingest this first, with the options it was last read with.")
    ] = None,
    relearn: Annotated[
        bool, Option("--relearn", help="Learn the weights and choose the landmarks anew.")
    ] = False,
    store: Annotated[str | None, Option(metavar="PATH", help="Where the store is, if it has moved.")] = None,
) -> None:
    """Bring an index up to its store.

    Only what has changed is computed.
    """
    call.print(call.run())
