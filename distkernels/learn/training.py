"""Fitting the heads of a gallery, and those of its folds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distkernels.learn.conditioning import Conditioning, Unifier
from distkernels.learn.gallery import GalleryRows, read
from distkernels.learn.holdout import Fold
from distkernels.learn.klda import Klda
from distkernels.learn.model import LearnedKernel
from distkernels.learn.options import FitOptions
from distkernels.learn.scatter import Scatter
from distkernels.learn.scores import Head
from distkernels.learn.source import KernelSource, Matrix
from distkernels.learn.svm import Svm
from distkernels.sets import Floats, Indices, Mask

_IN_MEMORY_VALUES = 1 << 25
"""Raw values, over all kernels, that are read once and then held."""
_DOWNDATE_SETS = 2048
"""Up to this size, fitting a fold afresh costs too little to avoid."""
_ALL = slice(None)
_NONE = np.empty(0, dtype=np.int64)


class Trainer:
    """`matrices` has each learned kernel's raw values between the gallery's g sets and its landmarks."""

    def __init__(
        self,
        source: KernelSource,
        labels: Indices,
        learned: LearnedKernel,
        landmarks: Indices,
        options: FitOptions,
        matrices: Sequence[Matrix],
    ) -> None:
        self.source, self.labels, self.learned = source, labels, learned
        self.landmarks, self.options, self.is_svm = landmarks, options, options.classifier == "svm"
        self.conditioning = options.settings.build("conditioning", Conditioning)
        self.klda, self.svm = options.settings.build("klda", Klda), options.settings.build("svm", Svm)
        everyone, is_small = (
            np.arange(len(labels)),
            len(labels) * len(landmarks) * len(matrices) <= _IN_MEMORY_VALUES,
        )
        self.matrices = [matrix[everyone] for matrix in matrices] if is_small else matrices
        self.is_long = np.concatenate(
            [self._are_long(rows) for rows in np.array_split(everyone, 1 + len(labels) // 2048)]
        )
        weightings = [np.array(each) for each in (learned.weights, learned.short_weights) if each is not None]
        conditioned = [(weights, self._rows(weights, everyone, _ALL)) for weights in weightings]
        self.weightings = [(weights, rows) for weights, rows in conditioned if not rows.unifier.is_constant]
        """The weights of each head whose kernel is not constant, and the gallery's rows under them."""

    def has_long_set(self, sets: Indices | slice = _ALL) -> Mask:
        """For each class of these sets."""
        return np.isin(np.unique(self.labels[sets]), self.labels[sets][self.is_long[sets]])

    def fit(self, folds: Sequence[Fold]) -> tuple[list[Head], list[tuple[list[Head], Indices | slice]]]:
        """The gallery's heads. And for each fold its heads, if any, and the landmarks that they take values of.

        Where few sets are landmarks, a fold takes its sets out of the gallery's sums and keeps its conditioning.
        """
        downdates = len(self.labels) > max(4 * len(self.landmarks), _DOWNDATE_SETS)
        columns = [np.flatnonzero(~np.isin(self.landmarks, fold.removed)) for fold in folds]
        touched = np.concatenate([_NONE, *(self.labels[fold.removed] for fold in folds if downdates)])
        heads: list[Head] = []
        of_folds: list[list[Head]] = [[] for _ in folds]
        for weights, rows in self.weightings:
            scatter = self._scatter(rows, touched)
            for fold, own, found in zip(folds, columns, of_folds, strict=True):
                if len(own) > 1 and downdates:
                    found.append(self._downdated(weights, rows, scatter, fold, own))
                elif (
                    len(own) > 1
                    and not (afresh := self._rows(weights, fold.kept(len(rows)), own)).unifier.is_constant
                ):
                    found.append(
                        self._head(weights, afresh, self._scatter(afresh), self.landmarks[own], is_fold=True)
                    )
            heads.append(self._head(weights, rows, scatter, self.landmarks, is_fold=False))
            del scatter
        return heads, [
            (found, _ALL if downdates else own) for found, own in zip(of_folds, columns, strict=True)
        ]

    def _are_long(self, sets: Indices) -> Mask:
        pairs = zip(self.learned.kernels, self.matrices, strict=True)
        return self.learned.are_long(
            [matrix[sets] if each.least_frames else np.empty(len(sets)) for each, matrix in pairs]
        )

    def _rows(self, weights: Floats, sets: Indices, columns: Indices | slice) -> GalleryRows:
        """The rows of these sets under these weights, conditioned on some of the landmarks."""
        used, learned = np.flatnonzero(weights).tolist(), self.learned
        squares = (read(self.matrices[i], self.landmarks[columns], columns) for i in used)
        conditioners = [
            self.conditioning.fit(square, learned.bandwidths[i], learned.kernels[i].kernel.is_indefinite)
            for i, square in zip(used, squares, strict=True)
        ]
        unifier = Unifier(conditioners, weights[used].tolist())
        return GalleryRows([self.matrices[i] for i in used], unifier, sets, self.labels[sets], columns)

    def _scatter(self, rows: GalleryRows, listed: Indices = _NONE) -> Scatter:
        return Scatter.of(self.source, rows, listed, "Adding up the gallery")

    def _head(
        self, weights: Floats, rows: GalleryRows, scatter: Scatter, landmarks: Indices, *, is_fold: bool
    ) -> Head:
        discriminant = self.klda.solve(scatter, np.arange(len(landmarks)))
        klda = self.klda.fit(self.source, rows, discriminant, np.asarray if is_fold else self.source.keep)
        square = replace(rows, positions=landmarks, labels=self.labels[landmarks])
        return Head(
            np.flatnonzero(weights),
            rows.unifier,
            klda,
            self.svm.fit(square.read(), square.labels) if self.is_svm else None,
        )

    def _downdated(
        self, weights: Floats, rows: GalleryRows, scatter: Scatter, fold: Fold, columns: Indices
    ) -> Head:
        """A fold's head from the whole gallery's sums, which are left as they were."""
        change = self._scatter(rows.take(fold.removed), self.labels[fold.removed])
        scatter.add(change, -1)
        discriminant = self.klda.solve(scatter, columns).widened(columns, len(self.landmarks))
        scatter.add(change, 1)
        del change
        klda = self.klda.fit(self.source, rows.take(fold.kept(len(rows))), discriminant, np.asarray)
        return Head(np.flatnonzero(weights), rows.unifier, klda, None)
