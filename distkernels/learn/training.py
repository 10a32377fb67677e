"""Fitting a classifier on a gallery, and trying it on folds of that gallery."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distkernels.learn.calibration import FoldScores
from distkernels.learn.conditioning import Conditioning, Unifier
from distkernels.learn.gallery import ExtendedMatrix, GalleryRows, read
from distkernels.learn.holdout import Fold
from distkernels.learn.klda import Klda, KldaClassifier
from distkernels.learn.model import Head, LearnedKernel
from distkernels.learn.options import FitOptions
from distkernels.learn.scatter import Scatter
from distkernels.learn.scores import ClassScores, merged
from distkernels.learn.source import KernelSource, Matrix
from distkernels.learn.svm import Svm, SvmClassifier
from distkernels.parts import Part, SetParts
from distkernels.sets import Floats, Indices, Mask

_IN_MEMORY_VALUES = 1 << 25
"""Raw values, over all kernels, that are read once and then held."""
_DOWNDATE_SETS = 2048
"""Up to this size, fitting a fold afresh costs too little to avoid."""
_ALL = slice(None)
_NONE = np.empty(0, dtype=np.int64)


class Trainer:
    """Fits one gallery whole, and with each of `folds` held out.

    Rows of `matrices` are the g sets, then the first halves of the `halved` sets, then their second halves.
    Columns are the landmarks, then the first halves of the `halved_landmarks`.
    """

    def __init__(
        self,
        source: KernelSource,
        labels: Indices,
        learned: LearnedKernel,
        landmarks: Indices,
        options: FitOptions,
        folds: Sequence[Fold],
    ) -> None:
        self.source, self.learned, self.landmarks, self.folds = source, learned, landmarks, folds
        self.is_svm = options.classifier == "svm"
        self.conditioning = options.settings.build("conditioning", Conditioning)
        self.klda, self.svm = options.settings.build("klda", Klda), options.settings.build("svm", Svm)
        self.n_sets = g = len(labels)
        self.n_classes = len(np.unique(labels))
        # Where few sets are landmarks, a fold drops their columns and takes its rows out of the sums.
        self.downdates = g > max(4 * len(landmarks), _DOWNDATE_SETS)
        self.halved = np.unique(np.concatenate([_NONE, *(fold.halved for fold in folds)]))
        self.halved_landmarks = _NONE if self.downdates else np.intersect1d(self.halved, landmarks)
        self.labels = np.concatenate([labels, labels[self.halved], labels[self.halved]])
        self.matrices = self._matrices()
        self.is_long = self._are_long()
        self.weightings: list[tuple[Floats, GalleryRows]] = []
        """The weights of each head whose kernel is not constant, and the gallery's rows under them."""
        for weights in (
            np.array(each) for each in (learned.weights, learned.short_weights) if each is not None
        ):
            rows = self._rows(weights, np.arange(g), landmarks, np.arange(len(landmarks)))
            self.weightings += [] if rows.unifier.is_constant else [(weights, rows)]

    def has_long_set(self, sets: Indices | None = None) -> Mask:
        """For each class of these rows, by default the gallery's."""
        sets = np.arange(self.n_sets) if sets is None else sets
        return np.isin(np.unique(self.labels[sets]), self.labels[sets][self.is_long[sets]])

    def _are_long(self) -> Mask:
        if self.learned.short_weights is None:
            return np.ones(len(self.labels), bool)
        parts = np.array_split(np.arange(len(self.labels)), 1 + len(self.labels) // 2048)
        pairs = list(zip(self.learned.kernels, self.matrices, strict=True))
        return np.concatenate(
            [
                self.learned.are_long(
                    [matrix[rows] if each.least_frames else np.empty(len(rows)) for each, matrix in pairs]
                )
                for rows in parts
            ]
        )

    def _matrices(self) -> Sequence[Matrix]:
        g, kernels, all_sets = self.n_sets, self.learned.kernels, np.arange(self.n_sets)
        matrices = self.source.matrices(kernels, all_sets, self.landmarks, "Comparing with landmarks")
        if len(self.halved):
            rows, extra = SetParts.halves(self.halved), SetParts.of(self.halved_landmarks, Part.FIRST_HALF)
            stage = "Comparing halves of sets"
            below = self.source.matrices(kernels, rows, SetParts.of(self.landmarks) + extra, stage)
            right: Sequence[Matrix | None] = [None] * len(below)
            if len(extra):
                right = self.source.matrices(kernels, all_sets, extra, stage)
            matrices = [
                ExtendedMatrix(main, g, beside, under[np.arange(len(rows))])
                for main, beside, under in zip(matrices, right, below, strict=True)
            ]
        if len(self.labels) * len(self.landmarks) * len(kernels) <= _IN_MEMORY_VALUES:
            return [matrix[np.arange(len(self.labels))] for matrix in matrices]
        return matrices

    def _rows(
        self, weights: Floats, positions: Indices, landmark_rows: Indices, columns: Indices
    ) -> GalleryRows:
        """Rows conditioned on the landmarks that have these rows and columns of the matrices."""
        is_every_column = len(columns) == len(self.landmarks) and not len(self.halved_landmarks)
        raw_columns = _ALL if is_every_column else columns
        used, kernels, bandwidths = (
            np.flatnonzero(weights).tolist(),
            self.learned.kernels,
            self.learned.bandwidths,
        )
        matrices = [self.matrices[i] for i in used]
        conditioners = [
            self.conditioning.fit(
                read(matrix, landmark_rows, raw_columns), bandwidths[i], kernels[i].kernel.is_indefinite
            )
            for i, matrix in zip(used, matrices, strict=True)
        ]
        unifier = Unifier(conditioners, weights[used].tolist())
        return GalleryRows(matrices, unifier, positions, self.labels[positions], raw_columns, _ALL)

    def _at(self, rows: GalleryRows, positions: Indices) -> GalleryRows:
        return replace(rows, positions=positions, labels=self.labels[positions])

    def _half(self, sets: Indices, which: int) -> Indices:
        """The rows of the first (0) or second (1) halves of `sets`."""
        return self.n_sets + which * len(self.halved) + np.searchsorted(self.halved, sets)

    def _gallery(self, fold: Fold) -> Indices:
        return np.concatenate([np.delete(np.arange(self.n_sets), fold.removed), self._half(fold.halved, 0)])

    def _probes(self, fold: Fold) -> Indices:
        """Genuine probes, then strangers."""
        genuine = np.where(np.isin(fold.genuine, fold.halved), self._half(fold.genuine, 1), fold.genuine)
        return np.concatenate([genuine, fold.strangers])

    def _scatter(self, rows: GalleryRows, listed: Indices = _NONE) -> Scatter:
        return Scatter.of(self.source, rows, listed, "Adding up the gallery")

    def _machine(self, rows: GalleryRows, landmark_rows: Indices) -> SvmClassifier:
        return self.svm.fit(self._at(rows, landmark_rows).read(), self.labels[landmark_rows])

    def run(self) -> tuple[list[Head], list[FoldScores]]:
        """The heads of the whole gallery, and the trial of each fold that leaves something to fit."""
        heads, tried = zip(*(self._head(*weighting) for weighting in self.weightings), strict=True)
        trials = []
        for fold, *of_heads in zip(self.folds, *tried, strict=True):
            if found := [each for each in of_heads if each is not None]:
                gallery, n = self._gallery(fold), len(fold.genuine)
                table = merged(found, self.is_long[self._probes(fold)], self.has_long_set(gallery))
                truth = np.searchsorted(np.unique(self.labels[gallery]), self.labels[fold.genuine])
                trials.append(
                    FoldScores(
                        table[:n].copy(), truth, np.isin(fold.genuine, fold.halved), table[n:].max(axis=1)
                    )
                )
        return list(heads), trials

    def _head(self, weights: Floats, rows: GalleryRows) -> tuple[Head, list[ClassScores | None]]:
        classifier: KldaClassifier | SvmClassifier
        if self.is_svm:
            classifier, tried = (
                self._machine(rows, self.landmarks),
                [self._refitted(weights, f) for f in self.folds],
            )
        else:
            touched = [self.labels[fold.removed] for fold in self.folds if self.downdates]
            scatter = self._scatter(rows, np.concatenate([_NONE, *touched]))
            discriminant = self.klda.solve(scatter, np.arange(len(self.landmarks)))
            tried = [
                self._downdated(rows, f, scatter) if self.downdates else self._refitted(weights, f)
                for f in self.folds
            ]
            del scatter
            classifier = self.klda.fit(self.source, rows, discriminant)
        return Head(np.flatnonzero(weights), rows.unifier, classifier), tried

    def _refitted(self, weights: Floats, fold: Fold) -> ClassScores | None:
        """The class scores of a fold's probes, with everything fitted afresh without them."""
        kept = np.flatnonzero(~np.isin(self.landmarks, fold.removed))
        halves = np.flatnonzero(np.isin(self.halved_landmarks, fold.halved))
        landmark_rows = np.concatenate([self.landmarks[kept], self._half(self.halved_landmarks[halves], 0)])
        if len(landmark_rows) < 2:
            return None
        columns = np.concatenate([kept, len(self.landmarks) + halves])
        rows = self._rows(weights, self._gallery(fold), landmark_rows, columns)
        if rows.unifier.is_constant:
            return None
        probes = self._at(rows, self._probes(fold)).read()
        if self.is_svm:
            return self._machine(rows, landmark_rows).scores(probes, self.n_classes)
        discriminant = self.klda.solve(self._scatter(rows), np.arange(len(columns)))
        return self.klda.trial(self.source, rows, discriminant, probes)

    def _downdated(self, whole: GalleryRows, fold: Fold, scatter: Scatter) -> ClassScores | None:
        """The class scores of a fold's probes, from the whole gallery's sums, which are left as they were."""
        columns = np.flatnonzero(~np.isin(self.landmarks, fold.removed))
        if not len(columns):
            return None
        changes = []
        for positions, sign in ((fold.removed, -1), (self._half(fold.halved, 0), 1)):
            if len(positions):
                changed = self._at(whole, positions)
                changes.append((self._scatter(changed, changed.labels), sign))
        for change, sign in changes:
            scatter.add(change, sign)
        discriminant = self.klda.solve(scatter, columns)
        while changes:
            change, sign = changes.pop()
            scatter.add(change, -sign)
        del change
        rows = replace(self._at(whole, self._gallery(fold)), columns=columns)
        return self.klda.trial(self.source, rows, discriminant, self._at(rows, self._probes(fold)).read())
