"""The commands that look after stores, indexes and gram outputs."""

from typing import Annotated

from typer import Argument, Option

from distkernels.cli.invocation import Invocation, command
from distkernels.errors import InputError

Output = Annotated[str, Argument(help="A store, an index or a gram output.")]
Versioned = Annotated[str, Argument(help="A store or an index.")]


@command()
def info(call: Invocation, path: Output) -> None:
    """Say what a store, an index or a gram output holds."""
    call.print(call.run())


@command()
def remove(
    call: Invocation,
    store: Annotated[str, Argument(help="A store.")],
    names: Annotated[list[str] | None, Argument(help="The sets to take out.")] = None,
    label: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Take out every set with this label.")
    ] = None,
) -> None:
    """Take sets out of a store, and keep them out."""
    if label and len(label) > 1:
        raise InputError("--label takes one label; run `remove` once for each.")
    call.print(call.run(label=label[0] if label else None))


@command()
def rollback(
    call: Invocation,
    path: Versioned,
    to: Annotated[
        int | None,
        Option(metavar="GENERATION", help="The generation to return to. [default: the one before]"),
    ] = None,
) -> None:
    """Return a store or an index to an earlier generation."""
    call.print(call.run())


@command()
def gc(
    call: Invocation,
    path: Versioned,
    keep: Annotated[int | None, Option(metavar="N", help="Keep the last N generations. [default: 3]")] = None,
) -> None:
    """Free what the kept generations do not need.

    A store's small segments are merged first.
    """
    call.print(call.run())


@command()
def verify(call: Invocation, path: Output) -> None:
    """Check every file of a store, an index or a gram output."""
    call.print(call.run())
