"""Bring an index up to its store, at the cost of what has changed."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from distkernels.engine.run import Run
from distkernels.errors import ConflictError, InputError
from distkernels.features import FeatureSet
from distkernels.learn.recipe import Recipe
from distkernels.locations import Location
from distkernels.settings import Scalar, Settings
from distkernels.store.bundles import Bundle
from distkernels.store.catalog import Catalog
from distkernels.store.generations import Generation, Series
from distkernels.store.roster import Roster
from distkernels.workflows.building import Build, describe, new_since_learning
from distkernels.workflows.ingest import ingest, source_key
from distkernels.workflows.opening import Path, first_flag, is_path, log, open_store, require_features
from distkernels.workflows.results import DryRun, Fitted


def reindex(
    run: Run,
    index: Path,
    *,
    source: Any = None,
    relearn: bool = False,
    store: Path | None = None,
    seed: int | None = None,
    settings: Mapping[str, Scalar] | Iterable[str] | None = None,
    **ingesting: Any,
) -> Fitted | DryRun:
    """Ingest `source`, if given, with the options `ingesting`; then index what has changed in the store.

    Weights, bandwidths, anchors and landmarks stay, unless `relearn` is set or more than half of the gallery
    is new since they were learned. `store` says where the store is, if it has moved.
    """
    started, series = time.monotonic(), Series.open(Location.of(index), "index")
    overrides = Settings.parse(settings).values
    if (overrides or seed is not None) and not relearn:
        raise InputError("--seed and --set change what is learned; add --relearn, or leave them out.")
    if source is None and (option := first_flag(ingesting)):
        raise InputError(f"{option} is for reading a source; add --source.")
    home = Location.of(store or series.read(lambda head: head.manifest["store"]))
    if not home.exists():
        raise InputError(
            f"The store {home} of this index is not there; if it has moved, give its path with --store."
        )
    ingested = (
        None if source is None else ingest(run, source, home, **{**_remembered(home, source), **ingesting})
    )

    def attempt(head: Generation) -> Fitted | DryRun:
        with ExitStack() as leases:
            catalog = leases.enter_context(open_store(run, home))
            previous, recipe = head.manifest, Recipe.from_state(head.manifest["recipe"])
            if relearn:
                merged = Settings({**recipe.settings.values, **overrides})
                recipe = replace(recipe, seed=recipe.seed if seed is None else seed, settings=merged)
            _require_same_features(home, catalog, previous)
            build = Build.checked(run, home, catalog, recipe)
            learn = relearn or bool(new_since_learning(previous, catalog.roster).mean() > 0.5)
            is_current = not relearn and Roster.from_state(previous["roster"]) == catalog.roster
            if run.dry_run:
                preview = build.preview(previous, learn=learn)
                return (
                    replace(preview, note="The index is up to date with its store.")
                    if is_current
                    else preview
                )
            if is_current and previous["store"] == home.url and not any(previous.deep_faults()):
                return replace(describe(previous), generation=head.number, changed=False)
            if learn and not relearn:
                log.info("More than half of the gallery is new, so the weights are learned again.")
            run.executor.require(series.location)
            depot = leases.enter_context(series.lease())
            if depot.base != head.number:
                raise ConflictError(f"Other jobs keep changing {series.location}; run this one again.")
            manifest, result = build.write(depot, previous, learn=learn)
            return replace(result, generation=series.publish(depot, head, manifest, "reindex").number)

    result = series.update(lambda _: series.read(attempt))
    if isinstance(result, DryRun):
        return replace(result, note=_pending(ingested) + result.note)
    return replace(
        result, seconds=time.monotonic() - started, ingested=ingested.to_dict() if ingested else None
    )


def _remembered(store: Location, source: Any) -> Mapping[str, Any]:
    """The options with which this source was last read."""
    readings = Series.open(store, "store").read(lambda head: head.manifest["readings"])
    return readings.get(source_key(source), {}) if is_path(source) else {}


def _require_same_features(store: Location, catalog: Catalog, manifest: Bundle) -> None:
    features = FeatureSet.from_state(manifest["features"])
    require_features(store, catalog, features, manifest["widths"], features.names)


def _pending(preview: Any) -> str:
    if preview is None:
        return ""
    return (
        f"The source would add {preview.added:,} sets, replace {preview.replaced:,} and remove {preview.removed:,}, "
        "which these figures leave out. "
    )
