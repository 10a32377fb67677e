"""Whether `confidence` and `known` mean what they say, with a third of the classes never enrolled.

    python -m benchmarks.calibration [SPLITS]

Half the sets of each enrolled class, or one of them, are the gallery. The rest are genuine probes, and the
sets of the other classes are strangers. Figures are percentages, averaged over the splits.
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.public import SOURCES, PublicData
from distkernels.learn.calibration import KnownRule
from distkernels.learn.options import FitOptions
from distkernels.learn.pipeline import choose_landmarks, learn, train

FALSE_ACCEPT = 0.2
COLUMNS = (
    "Accuracy",
    "Mean confidence",
    "Genuine known",
    "Strangers flagged",
    f"Strangers accepted at a {FALSE_ACCEPT:.0%} false-accept rate",
)


def measure(data: PublicData, seed: int, one_set: bool) -> dict[str, list[float]]:
    """The `COLUMNS` of one split, for each kind of model."""
    random, classes = np.random.default_rng(seed), np.unique(data.labels)
    enrolled = random.permutation(classes)[round(len(classes) / 3) :]
    members = [random.permutation(np.flatnonzero(data.labels == code)) for code in enrolled]
    gallery = np.sort(np.concatenate([sets[: 1 if one_set else (len(sets) + 1) // 2] for sets in members]))
    probes = np.setdiff1d(np.arange(len(data.labels)), gallery)
    genuine = np.isin(data.labels[probes], enrolled)

    source, labels, exact = data.source(gallery), data.labels[gallery], FitOptions(seed=seed)
    variants = {"klda": exact, "svm": replace(exact, classifier="svm")}
    if not one_set:
        variants["klda, half as landmarks"] = replace(exact, landmarks=len(gallery) // 2)
    learned = learn(source, labels, exact)
    found = {}
    for name, options in variants.items():
        model = train(source, labels, learned, choose_landmarks(source, labels, options), options)
        raw = data.raw(model, gallery, probes)
        scores, strict = (
            model.score(raw),
            model.score(raw, threshold=model.threshold(KnownRule(false_accept=FALSE_ACCEPT))),
        )
        found[name + ", one set a class" * one_set] = [
            np.mean((scores.best == data.labels[probes])[genuine]),
            np.mean(scores.confidence[genuine]),
            np.mean(scores.known[genuine]),
            np.mean(~scores.known[~genuine]),
            np.mean(strict.known[~genuine]),
        ]
    return found


def main(splits: int = 10) -> None:
    print("| Data | Model | " + " | ".join(COLUMNS) + " |\n" + "| --- " * (2 + len(COLUMNS)) + "|")
    for name in SOURCES:
        data = PublicData(name)
        for one_set in (False, True):
            runs = [measure(data, seed, one_set) for seed in range(splits)]
            for model in runs[0]:
                percent = 100 * np.mean([run[model] for run in runs], axis=0)
                print(
                    f"| {name} | {model} | " + " | ".join(f"{value:.1f}" for value in percent) + " |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
