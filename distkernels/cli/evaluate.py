"""The command `evaluate`."""

from typing import Annotated

from typer import Option

from distkernels.cli import options, printing
from distkernels.cli.computing import Store
from distkernels.cli.invocation import Invocation, command
from distkernels.evaluation.result import Evaluation
from distkernels.progress import duration

_METHODS = (
    "skl, dmk, average, skl-printed, mkldr, smk, smk3, ahisd, chisd, sanp, mmd, cdl, gda, a kernel by itself "
    "such as hog/subspace, or all. [default: skl]"
)
_COLUMNS = {
    "mean_average_precision": "mAP",
    "equal_error_rate": "EER",
    "confidence": "confidence",
    "known": "known",
    "strangers_flagged": "strangers flagged",
    "auc": "strangers AUC",
}


@command(options.FITTING, options.KNOWN, options.COMPUTING)
def evaluate(
    call: Invocation,
    store: Store,
    method: Annotated[list[str] | None, Option(metavar="LIST", help=_METHODS)] = None,
    gallery_per_class: Annotated[
        int | None,
        Option(metavar="N", help="Draw N sets of each class for the gallery; the rest are probes."),
    ] = None,
    gallery_fraction: Annotated[
        float | None, Option(metavar="SHARE", help="Draw this share of each class instead. [default: 0.5]")
    ] = None,
    folds: Annotated[int | None, Option(metavar="K", help="Cross-validate over K folds instead.")] = None,
    leave_one_out: Annotated[
        bool, Option("--leave-one-out", help="Try each set, or each group, against all the others instead.")
    ] = False,
    probes: Annotated[
        str | None, Option(metavar="STORE", help="Try this store's sets against the whole of STORE instead.")
    ] = None,
    repeats: Annotated[
        int | None, Option(metavar="N", help="Split this many times. [default: 10; with --folds, 1]")
    ] = None,
    open_set: Annotated[
        float | None, Option(metavar="SHARE", help="Leave this share of the classes out, as strangers.")
    ] = None,
    shuffle_labels: Annotated[
        bool, Option("--shuffle-labels", help="Deal the labels out at random, to see what chance scores.")
    ] = False,
    features: Annotated[
        list[str] | None, Option(metavar="LIST", help="Use only these of the store's features.")
    ] = None,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Write a page with tables and charts.")
    ] = None,
    output: Annotated[str | None, Option(metavar="FILE.csv", help="Write the table of methods.")] = None,
    splits_output: Annotated[
        str | None,
        Option(metavar="FILE.csv", help="Write the splits, with each method's label for each probe."),
    ] = None,
) -> None:
    """Measure methods on gallery/probe splits of a store."""
    call.print(call.run())


@printing.show.register
def show_evaluation(result: Evaluation) -> None:
    rows = result.rows()
    columns = {key: title for key, title in _COLUMNS.items() if any(row.get(key) is not None for row in rows)}

    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.1%}"

    print(result.summary)
    printing.table(
        [
            {
                "method": row["method"],
                "accuracy": percent(row["accuracy"]) + f" ± {100 * row['std']:.1f}" * (result.splits > 1),
                "95% interval": f"{row['interval_low']:.1%} to {row['interval_high']:.1%}",
                **{title: percent(row.get(key)) for key, title in columns.items()},
            }
            for row in rows
        ]
    )
    print(f"Computed {printing.count(result.pairs_computed, 'pair')} in {duration(result.seconds)}.")
