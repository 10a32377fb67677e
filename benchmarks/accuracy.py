"""The default pipeline beside five short scikit-learn scripts, on the same features and the same splits.

    python -m benchmarks.accuracy [--features LIST] [DATA...]

For pictures, every column gets the default features, `pixels`, `hog`, `lbp` and `edges`. The rivals get them side by
side in one vector. docs/accuracy.md says what each data set is, and who made it.
"""

import argparse
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import solve
from sklearn.covariance import shrunk_covariance
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks.measure import is_chosen
from benchmarks.public import PublicData
from distkernels.learn.options import FitOptions
from distkernels.learn.pipeline import fit_model
from distkernels.sets import Indices, Values

PROTOCOLS = {
    "ETH-80": [(5, 20), (1, 10)],
    "GTSRB": [(3, 3), (1, 3)],
    "Omniglot": [(2, 5)],
    "Yale B": [(2, 5)],
    "GTSRB, DINOv2": [(3, 5)],
    "Vowels": [(5, 10)],
    "Spoken digits": [(5, 10)],
    "Bird songs": [(100, 5)],
}
"""For each row of a data set: the gallery's sets of each class, and the number of splits."""

Frames = Sequence[Values]


def means(sets: Frames) -> Values:
    return np.array([each.mean(axis=0) for each in sets])


def single_frames(sets: Frames, labels: Indices) -> tuple[Values, Indices]:
    return np.concatenate(sets), np.repeat(labels, [len(each) for each in sets])


def logistic() -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


def frame_lda(gallery: Frames, labels: Indices, probes: Frames) -> Indices:
    """`LinearDiscriminantAnalysis("lsqr", 0.1)` with equal priors, and a set's scores added up.

    It is written out because that class forms a covariance for each class and solves by SVD, which is slow.
    """
    frames, codes = single_frames(gallery, labels)
    sizes = np.bincount(codes)
    centres = means([frames[codes == code].astype(np.float64) for code in range(len(sizes))])
    centred = (frames - centres[codes]) / np.sqrt(len(sizes) * sizes[codes, None])
    directions = solve(shrunk_covariance(centred.T @ centred, 0.1), centres.T, assume_a="pos")
    return (means(probes) @ directions - np.diag(centres @ directions) / 2).argmax(axis=1)


def frame_logistic(gallery: Frames, labels: Indices, probes: Frames) -> Indices:
    """Its scores are linear, so those of a set's mean rank the classes as the sum over its frames does."""
    return logistic().fit(*single_frames(gallery, labels)).predict(means(probes))


def mean_logistic(gallery: Frames, labels: Indices, probes: Frames) -> Indices:
    return logistic().fit(means(gallery), labels).predict(means(probes))


def mean_cosine(gallery: Frames, labels: Indices, probes: Frames) -> Indices:
    return labels[(means(probes) @ normalize(means(gallery)).T).argmax(axis=1)]


def max_sim(gallery: Frames, labels: Indices, probes: Frames) -> Indices:
    """The gallery set with the highest sum, over the probe's frames, of the best cosine with one of its own."""
    starts = [np.cumsum([0, *map(len, sets[:-1])]) for sets in (gallery, probes)]
    cosines = normalize(np.concatenate(probes)) @ normalize(np.concatenate(gallery)).T
    return labels[np.add.reduceat(np.maximum.reduceat(cosines, starts[0], axis=1), starts[1]).argmax(axis=1)]


RIVALS = {
    "Frame LDA": frame_lda,
    "Frame logistic": frame_logistic,
    "Mean logistic": mean_logistic,
    "Mean cosine": mean_cosine,
    "MaxSim": max_sim,
}


def ours(data: PublicData, gallery: Indices, probes: Indices) -> Indices:
    """What `SKLClassifier()` predicts. Its calibration changes no label, and is left out."""
    model = fit_model(data.source(gallery), data.labels[gallery], FitOptions(), calibrate=False)
    return model.score(data.raw(model, gallery, probes)).best


def draws(labels: Indices, per_class: int, n_splits: int) -> Iterator[tuple[Indices, Indices]]:
    """Galleries with `per_class` sets of each class, and all other sets as their probes."""
    random, classes = np.random.default_rng(0), [np.flatnonzero(labels == code) for code in np.unique(labels)]
    for _ in range(n_splits):
        gallery = np.concatenate([random.permutation(members)[:per_class] for members in classes])
        yield gallery, np.delete(np.arange(len(labels)), gallery)


def accuracies(data: PublicData, per_class: int, n_splits: int) -> np.ndarray:
    """Percent right over all splits: ours, then each rival's."""
    joined, right = [np.hstack(features) for features in zip(*data.sets.values(), strict=True)], []
    for gallery, probes in draws(data.labels, per_class, n_splits):
        given = [joined[i] for i in gallery], data.labels[gallery], [joined[i] for i in probes]
        answers = [ours(data, gallery, probes), *(rival(*given) for rival in RIVALS.values())]
        right.append(np.mean(answers == data.labels[probes], axis=1))
    return 100 * np.mean(right, axis=0)


def print_row(heads: Sequence[object], percents: np.ndarray) -> None:
    cells = (f"**{each:.1f}**" if each == percents.max() else f"{each:.1f}" for each in percents)
    print("| " + " | ".join([*map(str, heads), *cells]) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the defaults beside five scikit-learn scripts.")
    parser.add_argument("data", nargs="*", help="parts of the names of the data sets to run; by default all")
    parser.add_argument("--features", help="the features of pictures, for all columns")
    given = parser.parse_args()
    if not (names := [name for name in PROTOCOLS if is_chosen(name, given.data)]):
        parser.error(f"choose from {'; '.join(PROTOCOLS)}")
    warnings.filterwarnings("ignore", "The number of unique classes")  # one set a class is meant
    columns = ["Sets a class", "Splits", "distkernels", *RIVALS, "Best rival"]
    print(f"| Data | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    rows = []
    for name in names:
        data = PublicData(name, given.features)
        for per_class, n_splits in PROTOCOLS[name]:
            found = accuracies(data, per_class, n_splits)
            rows.append(np.append(found, found[1:].max()).round(6))
            print_row([name, per_class, n_splits], rows[-1])
    print_row(["Mean", "", ""], np.mean(rows, axis=0).round(6))


if __name__ == "__main__":
    main()
