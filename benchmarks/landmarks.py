"""What landmarks cost in accuracy: 500 traffic-sign tracks as the gallery, the other 163 as probes.

python -m benchmarks.landmarks [SPLITS]
"""

import sys

import numpy as np

from benchmarks.public import PublicData
from distkernels.learn.options import FitOptions
from distkernels.learn.pipeline import choose_landmarks, learn, train

GALLERY = 500
LANDMARKS = (GALLERY, 375, 250, 125, 62)


def accuracies(data: PublicData, seed: int) -> list[float]:
    """One split's accuracy with each number of landmarks, under the same weights."""
    order = np.random.default_rng(seed).permutation(len(data.labels))
    firsts = order[np.unique(data.labels[order], return_index=True)[1]]
    gallery = np.sort(np.concatenate([firsts, order[~np.isin(order, firsts)]])[:GALLERY])
    probes = np.setdiff1d(order, gallery)
    source, labels = data.source(gallery), data.labels[gallery]
    learned = learn(source, labels, FitOptions(seed=seed))
    found = []
    for count in LANDMARKS:
        options = FitOptions(landmarks=count, seed=seed)
        model = train(
            source, labels, learned, choose_landmarks(source, labels, options), options, calibrate=False
        )
        found.append(np.mean(model.score(data.raw(model, gallery, probes)).best == data.labels[probes]))
    return found


def main(splits: int = 10) -> None:
    data = PublicData("GTSRB")
    percent = 100 * np.array([accuracies(data, seed) for seed in range(splits)])
    print(f"| Landmarks | Accuracy over {splits} splits | Points lost |\n| --- | --- | --- |")
    for count, column in zip(LANDMARKS, percent.T, strict=True):
        print(
            f"| {count} | {column.mean():.1f} ± {column.std():.1f} | {np.mean(percent[:, 0] - column):.1f} |"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
