"""Splits of labelled sets into a gallery and probes.

The sets of one group, and exact copies of one set, form a *unit*, which is never on both sides of a split.
Draws go by the sets' names, so neither their order nor their features matter.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distkernels.errors import InputError
from distkernels.sets import Indices, Mask
from distkernels.settings import flag

DEFAULT_FRACTION = 0.5
DEFAULT_REPEATS = 10
MAX_SPLITS = 5_000


@dataclass(frozen=True, eq=False)
class Split:
    """Positions of sets. A probe whose class has no gallery set is a *stranger*."""

    gallery: Indices
    probes: Indices


@dataclass(frozen=True, eq=False)
class Population:
    """What splitting needs to know of g sets."""

    classes: Indices
    """(g,) codes from 0."""
    names: Sequence[str]
    digests: Sequence[str]
    groups: Sequence[str | None]

    @cached_property
    def order(self) -> Indices:
        """The positions, by name."""
        return np.array(sorted(range(len(self.names)), key=self.names.__getitem__))

    @cached_property
    def units(self) -> Indices:
        """(g,) each set's unit, numbered as `order` meets them."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        nodes: dict[tuple[str, str], int] = {}  # one for each digest and each group, with a link for each set
        links = np.empty((2, len(self.order)), np.int64)
        for i in self.order.tolist():
            group, copy = self.groups[i], nodes.setdefault(("digest", self.digests[i]), len(nodes))
            links[:, i] = copy, nodes.setdefault(("group", group), len(nodes)) if group else copy
        graph = coo_array((np.ones(len(self.order)), links), shape=(len(nodes), len(nodes)))
        return connected_components(graph, directed=False)[1][links[0]].astype(np.int64)

    @cached_property
    def contents(self) -> list[Counter[int]]:
        """For each unit, how many sets it has of each class."""
        found: list[Counter[int]] = [Counter() for _ in range(self.units.max() + 1)]
        for i in self.order:
            found[self.units[i]][int(self.classes[i])] += 1
        return found

    @cached_property
    def divisible(self) -> Mask:
        """(c,) whether a class has several units, and so can be on both sides."""
        return np.bincount([code for content in self.contents for code in content]) > 1

    def split(self, gallery: Mask, probes: Mask) -> Split:
        return Split(self.order[gallery[self.order]], self.order[probes[self.order]])


@dataclass(frozen=True)
class SplitProtocol:
    """How to split. At most one of the first four is given; with none, half of each class is enrolled."""

    gallery_per_class: int | None = None
    gallery_fraction: float | None = None
    folds: int | None = None
    leave_one_out: bool = False
    repeats: int | None = None
    open_set: float | None = None
    """The share of the classes to leave out of each gallery. All their sets are then strangers."""

    def __post_init__(self) -> None:
        for name, least in [("gallery_per_class", 1), ("folds", 2), ("repeats", 1)]:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | np.integer) and value >= least):
                raise InputError(f"{flag(name)} must be a whole number from {least} up, not {value!r}.")
        for name in ["gallery_fraction", "open_set"]:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and 0 < value < 1):
                raise InputError(f"{flag(name)} must be a share between 0 and 1, not {value!r}.")
        ways = ["gallery_per_class", "gallery_fraction", "folds", "leave_one_out"]
        given = [flag(name) for name in ways if getattr(self, name)]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} are different ways to split; give one of them.")
        if self.leave_one_out and self.repeats not in (None, 1):
            raise InputError("--leave-one-out has no chance in it, so it cannot be repeated; drop --repeats.")

    @property
    def n_rounds(self) -> int:
        return self.repeats or (1 if self.folds or self.leave_one_out else DEFAULT_REPEATS)

    def __str__(self) -> str:
        if self.leave_one_out:
            text = "leave one out"
        elif self.folds:
            text = f"{self.folds}-fold cross-validation"
        elif self.gallery_per_class:
            text = f"{self.gallery_per_class} of each class's sets drawn for the gallery"
        else:
            text = f"{self.gallery_fraction or DEFAULT_FRACTION:.0%} of each class drawn for the gallery"
        return text + (f", with {self.open_set:.0%} of the classes left out" if self.open_set else "")

    def splits(self, population: Population, seed: int) -> list[Split]:
        """The splits. More repeats add to the list and leave its start as it is."""
        self._check(population)
        found = []
        for turn in range(self.n_rounds):
            rng = np.random.default_rng([seed, turn])
            enrolled = self._enrolled(population, rng)[population.classes]
            for gallery, probes in self._sides(population, rng):
                if self.open_set:  # a stranger is a probe unless its unit has a set in the gallery
                    gallery = gallery & enrolled
                    probes = probes | ~enrolled & ~np.isin(population.units, population.units[gallery])
                if np.isin(population.classes[probes], population.classes[gallery]).any():
                    found.append(population.split(gallery, probes))
        if not found or any(len(np.unique(population.classes[split.gallery])) < 2 for split in found):
            raise InputError(
                "These sets cannot be split into a gallery of two classes and probes of those classes, with "
                "each group on one side; give more sets or groups, or leave out fewer classes."
            )
        return found

    def _check(self, population: Population) -> None:
        sizes = np.bincount(population.classes)
        if len(sizes) < 2:
            raise InputError("All sets have the same label; evaluating needs at least two classes.")
        if not population.divisible.any():
            cause = "has one set" if sizes.max() == 1 else "is one group, or copies of one set"
            raise InputError(
                f"Nothing can be held out: each class {cause}. Give classes several sets that can be told apart, "
                "or name other sets with --probes."
            )
        if self.gallery_per_class and self.gallery_per_class >= sizes.max():
            raise InputError(
                f"--gallery-per-class {self.gallery_per_class} leaves no probes: the largest class has "
                f"{sizes.max()} sets. Ask for at most {sizes.max() - 1}."
            )
        n_units = len(_testable(population))
        if self.folds and self.folds > n_units:
            raise InputError(
                f"--folds {self.folds} is more than the {n_units} sets or groups that can be held out; "
                "ask for fewer, or use --leave-one-out."
            )
        n_splits = self.n_rounds * (n_units if self.leave_one_out else self.folds or 1)
        if n_splits > MAX_SPLITS:
            raise InputError(
                f"That makes {n_splits:,} splits, past the limit of {MAX_SPLITS:,}; "
                "use a few --folds, or fewer --repeats."
            )

    def _enrolled(self, population: Population, rng: np.random.Generator) -> Mask:
        """(c,) the classes that are not left out."""
        n_classes = len(population.divisible)
        n_out = max(1, round(self.open_set * n_classes)) if self.open_set else 0
        if n_classes - n_out < 2:
            raise InputError(
                f"--open-set {self.open_set} leaves fewer than two of the {n_classes} classes; "
                "leave out a smaller share, or give more classes."
            )
        return rng.permutation(n_classes) >= n_out

    def _sides(self, population: Population, rng: np.random.Generator) -> Iterator[tuple[Mask, Mask]]:
        """Which sets are in the gallery and which are probes, for each split of one round."""
        if self.folds or self.leave_one_out:
            folds = _deal(population, self.folds, rng)[population.units]
            for fold in range(folds.max() + 1):
                yield folds != fold, folds == fold
        else:
            sizes = np.bincount(population.classes)
            wanted = self.gallery_per_class or np.rint((self.gallery_fraction or DEFAULT_FRACTION) * sizes)
            quotas = np.clip(wanted, 1, np.maximum(1, sizes - 1)).astype(np.int64)
            side = _draw(population, quotas, rng)[population.units]
            yield _trim(population, side, quotas, rng) if self.gallery_per_class else side, ~side


def _testable(population: Population) -> Indices:
    """The units with a class that some other unit has too. The others stay in the gallery."""
    return np.unique(population.units[population.divisible[population.classes]])


def _deal(population: Population, n_folds: int | None, rng: np.random.Generator) -> Indices:
    """Each unit's fold, or −1. Units are dealt out class by class, so that folds are stratified."""
    units = rng.permutation(_testable(population))
    classes = [population.contents[unit].most_common(1)[0][0] for unit in units]
    units = units[np.argsort(classes, kind="stable")]
    folds = np.full(len(population.contents), -1)
    folds[units] = np.arange(len(units)) % (n_folds or len(units))
    return folds


def _draw(population: Population, quotas: Indices, rng: np.random.Generator) -> Mask:
    """Which units are on the gallery's side.

    In random order, a unit is taken if one of its classes is short of its quota, unless that takes some
    class's last probe. A class left with nothing then gets a unit regardless, while any probes remain.
    """
    sizes, wanted = np.bincount(population.classes).tolist(), quotas.tolist()
    divisible, held = population.divisible.tolist(), [0] * len(sizes)
    waiting = rng.permutation(_testable(population)).tolist()
    taken = np.ones(len(population.contents), bool)
    taken[waiting] = False
    n_waiting = len(waiting)
    for regardless in (False, True):
        for unit in waiting:
            counts = [(code, n) for code, n in population.contents[unit].items() if divisible[code]]
            if regardless:
                take = n_waiting > 1 and any(held[code] == 0 for code, _ in counts)
            else:
                take = any(held[code] < wanted[code] for code, _ in counts)
                take = take and all(held[code] + n < sizes[code] for code, n in counts)
            if take:
                taken[unit], n_waiting = True, n_waiting - 1
                for code, n in counts:
                    held[code] += n
        waiting = [unit for unit in waiting if not taken[unit]]
    return taken


def _trim(population: Population, side: Mask, quotas: Indices, rng: np.random.Generator) -> Mask:
    """At most its quota of each class, where whole groups brought more."""
    sets = rng.permutation(population.order[side[population.order]])
    sets = sets[np.argsort(population.classes[sets], kind="stable")]
    classes = population.classes[sets]
    kept = np.zeros(len(side), bool)
    kept[sets] = np.arange(len(sets)) - np.searchsorted(classes, classes) < quotas[classes]
    return kept
