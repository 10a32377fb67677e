"""Whether `confidence` and `known` mean what they say, with a third of the classes never enrolled.

    python -m benchmarks.calibration [--splits N] [--first SEED] [--classifier svm] [DATA...]

Each enrolled class gives the gallery 1, 2 or 5 sets, or a number drawn from those, and keeps at least one as a
genuine probe. The sets of the other classes are strangers. Figures are percentages of the probes of all splits.
"""

import argparse
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.measure import is_chosen
from benchmarks.public import FILES, PublicData
from distkernels.learn.calibration import KNOWN, STRANGER
from distkernels.learn.options import FitOptions
from distkernels.learn.pipeline import fit_model
from distkernels.parts import SetParts
from distkernels.sets import Floats, Indices

SIZES = {"1": [1], "2": [2], "5": [5], "mixed": [1, 2, 5]}


class Shares(NamedTuple):
    accuracy: float
    confidence: float
    genuine_known: float
    genuine_called_strangers: float
    strangers_known: float
    strangers_called_strangers: float


def _split(labels: Indices, sizes: Sequence[int], seed: int) -> Indices:
    random, classes = np.random.default_rng(seed), np.unique(labels)
    enrolled = random.permutation(classes)[round(len(classes) / 3) :]
    members = [random.permutation(np.flatnonzero(labels == code)) for code in enrolled]
    return np.sort(
        np.concatenate([sets[: max(1, min(len(sets) - 1, random.choice(sizes)))] for sets in members])
    )


def _answers(data: PublicData, gallery: Indices, options: FitOptions) -> Floats:
    """(4, p) for each set outside the gallery: whether it is genuine and right, its confidence, and `known`."""
    probes = np.setdiff1d(np.arange(len(data.labels)), gallery)
    model, truth = fit_model(data.source(gallery), data.labels[gallery], options), data.labels[probes]
    traits = model.calibration.extent.traits_in(data.everyone, SetParts.of(probes))
    scores = model.score(data.raw(model, gallery, probes), traits=traits)
    return np.array(
        [np.isin(truth, model.classes), scores.best == truth, scores.confidence, scores.known], float
    )


def measure(data: PublicData, sizes: Sequence[int], seeds: Iterable[int], classifier: str = "klda") -> Shares:
    options = FitOptions(classifier=classifier)
    found = np.hstack([_answers(data, _split(data.labels, sizes, seed), options) for seed in seeds])
    genuine, strangers = found[1:, found[0] == 1], found[1:, found[0] == 0]
    verdicts = [np.mean(each[2] == verdict) for each in (genuine, strangers) for verdict in (KNOWN, STRANGER)]
    return Shares(*100 * np.append(genuine[:2].mean(axis=1), verdicts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the first split's seed")
    parser.add_argument("--classifier", default="klda")
    parser.add_argument("data", nargs="*")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.splits)
    columns = [name.replace("_", " ").capitalize() for name in Shares._fields]
    print("| Data | Sets a class | " + " | ".join(columns) + " |\n" + "| --- " * (2 + len(columns)) + "|")
    for name in FILES:
        if is_chosen(name, arguments.data) and (data := PublicData(name)).labels.max() > 1:
            for size, sizes in SIZES.items():
                shares = measure(data, sizes, seeds, arguments.classifier)
                print(
                    f"| {name} | {size} | " + " | ".join(f"{value:.1f}" for value in shares) + " |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
