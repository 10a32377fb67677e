"""Large and living galleries of synthetic sets, through the command line.

    python -m benchmarks.scale [fit] [updates] [gram] [landmarks]

Times are by the clock, so nothing else should run. It takes about a quarter of an hour and 15 GB of temporary files.
"""

import sys
import timeit
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import distkernels as dk
from benchmarks.commands import GIB, Outcome, distkernels, run_chosen
from benchmarks.measure import duration, pass_or_miss, print_header, print_row

N_FRAMES, WIDTH = 16, 128
FIT_OPTIONS = ("--method", "average", "--kernels", "mean,subspace,logeuclid")


def synthetic(labels: np.ndarray, seed: int) -> np.ndarray:
    """(g, 16, 128) sets. Each class has its own mean and three directions, within 24 that all share."""
    rng, shared = (
        np.random.default_rng(seed),
        np.random.default_rng(0).standard_normal((24, WIDTH), np.float32),
    )
    traits = (
        np.random.default_rng(1).standard_normal((labels.max() + 1, 4, 24), np.float32)[labels] @ shared / 5
    )
    sets = rng.standard_normal((len(labels), N_FRAMES, WIDTH), np.float32)
    sets += traits[:, :1] + rng.standard_normal((len(labels), N_FRAMES, 3), np.float32) @ traits[:, 1:]
    return sets


def ingest(store: Path, g: int, n_classes: int, seed: int) -> Outcome:
    """Adds g sets, whose classes come in no order."""
    labels, packed = (
        np.random.default_rng(seed).permutation(max(g, n_classes))[:g] % n_classes,
        store.with_suffix(".npz"),
    )
    frames, names = synthetic(labels, seed).reshape(-1, WIDTH), [f"{seed}-{i}" for i in range(g)]
    np.savez(packed, frames=frames, offsets=np.arange(g + 1) * N_FRAMES, labels=labels, names=names)
    return distkernels("ingest", packed, store)


def print_job(what: str, job: Outcome, note: str = "", target: str = "", met: bool | None = None) -> None:
    memory = f"{job.total_bytes / GIB:.1f} GiB" if job.total_bytes else ""
    print_row(what, duration(job.seconds), memory, note, target, "" if met is None else pass_or_miss(met))


def fit(folder: Path) -> None:
    ingest(folder / "small", 10_000, 2_000, seed=2)
    small = distkernels("fit", folder / "small", folder / "small-index", *FIT_OPTIONS)
    print_job("`fit`, 10,000 sets in 2,000 classes", small)

    store, index = folder / "store", folder / "index"
    print_job("`ingest`, 100,000 sets in 20,000 classes", ingest(store, 100_000, 20_000, seed=3))
    large = distkernels("fit", store, index, *FIT_OPTIONS, "--json")
    met = large.seconds < min(600, 10 * small.seconds) and large.total_bytes < 6 * GIB
    print_job(
        "`fit` of those", large, f"{large.seconds / small.seconds:.1f}× the time", "10 min, 6 GiB, 10×", met
    )

    added, job = ingest(store, 1_000, 20_000, seed=4), distkernels("reindex", index, "--json")
    share = job.json["pairs_computed"] / large.json["pairs_computed"]
    note, met = (
        f"{share:.1%} of the pairs; `ingest` {duration(added.seconds)}",
        added.seconds + job.seconds < 120,
    )
    print_job("`reindex` after adding 1%", job, note, "2 min, 3%", met and share < 0.03)
    print_job("`reindex` with nothing to do", distkernels("reindex", index))

    ingest(folder / "probes", 5_000, 20_000, seed=5)
    job = distkernels("classify", index, folder / "probes", "--json")
    print_job("`classify`, 5,000 probes", job, f"{job.json['accuracy']:.1%} right")


def updates(folder: Path) -> None:
    store, index, fresh, n_classes = folder / "store", folder / "index", folder / "fresh", 200
    options = {"method": "average", "kernels": FIT_OPTIONS[-1], "landmarks": 1024}
    ingest(store, n_classes * 4, n_classes, seed=2)
    with dk.Client() as client:
        client.fit(store, index, **options)
        for night in range(200):
            labels = np.random.default_rng(night).integers(n_classes, size=3)
            client.ingest(synthetic(labels, 10 + night), store, labels=labels)
            client.remove(store, f"2-{night}")
            client.reindex(index)
        client.gc(store), client.gc(index)
        client.fit(store, fresh, **options)
        probes = synthetic(np.arange(100), seed=3)
        runs = [
            [timeit.timeit(lambda p=p: client.classify(p, probes), number=1) for p in (index, fresh)]
            for _ in range(15)
        ]
    aged, new = np.median(runs, axis=0)
    what = "`classify`, 100 probes, after 200 updates and a `gc` (1,200 sets, 1,024 landmarks)"
    print_row(
        what, duration(aged), "", f"{aged / new:.2f}× a fresh index", "1.1×", pass_or_miss(aged <= 1.1 * new)
    )


def gram(folder: Path) -> None:
    ingest(folder / "store", 30_000, 6_000, seed=2)
    job = distkernels("gram", folder / "store", folder / "out", "--kernels", "subspace")
    note = f"largest process {job.largest_bytes / GIB:.1f} GiB"
    print_job("`gram --kernels subspace`, 30,000 × 30,000", job, note, "2 GiB", job.largest_bytes <= 2 * GIB)


def landmarks(folder: Path) -> None:
    ingest(folder / "store", 15_000, 3_000, seed=2)
    print_job(
        "`fit --landmarks 12000`, 15,000 sets",
        distkernels("fit", folder / "store", folder / "index", *FIT_OPTIONS, "--landmarks", 12_000),
    )


def main(words: Sequence[str] = ()) -> None:
    print_header("Large galleries", "What", "Time", "Memory, all processes", "", "Limit", "")
    run_chosen((fit, updates, gram, landmarks), words)


if __name__ == "__main__":
    main(sys.argv[1:])
