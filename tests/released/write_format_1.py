"""Writes ``format-1.zip``. It was run once, with release 0.1.0 (commit ae08d1f), and runs with no other.

The archive holds stores, indexes, a gram output, job records, their sources and clear probes, all synthetic.
``expected.json`` in it says what they held and what they answered. Stores and records remember absolute
paths, so everything was written below `ROOT`, which a test on any machine can fill again.
"""

import io
import json
import unicodedata
import zipfile
from pathlib import Path

import fsspec
import numpy as np
from distkernels.store.catalog import Catalog
from PIL import Image

import distkernels as dk
from distkernels.learn import klda
from distkernels.locations import Location
from distkernels.store.generations import Series

ROOT = "memory://released"
# In NFD these two sort before "Josh" and "Zoro", and in NFC after them.
JOSE, ZOE = (unicodedata.normalize("NFD", name) for name in ("José", "Zoë"))

files = fsspec.filesystem("memory")
client = dk.Client(workers=0, jobs=f"{ROOT}/jobs")
expected = {"stores": {}, "indexes": {}}


def save(path, write):
    buffer = io.BytesIO()
    write(buffer)
    files.pipe_file(f"{ROOT}/{path}", buffer.getvalue())


def vectors(kind, number):
    of_class, own = np.random.default_rng([1, kind]), np.random.default_rng([2, kind, number])
    centre, directions = 3 * of_class.normal(size=6), of_class.normal(size=(2, 6))
    n = own.integers(6, 9)
    return (centre + own.normal(size=(n, 2)) @ directions + 0.1 * own.normal(size=(n, 6))).astype(np.float32)


def pictures(kind, number):
    """Stripes whose direction is the class."""
    rng, (y, x) = np.random.default_rng([3, kind, number]), np.mgrid[:24, :24]
    along = np.cos(kind * np.pi / 3) * x + np.sin(kind * np.pi / 3) * y
    waves = np.sin(0.8 * along + rng.normal(0, 0.3, (6, 1, 1)))
    return (128 + 90 * waves + rng.normal(0, 6, waves.shape)).clip(0, 255).astype(np.uint8)


def save_clip(name, frames):
    for i, frame in enumerate(frames):
        save(f"photos/{name}/{i}.png", lambda file, frame=frame: Image.fromarray(frame).save(file, "png"))


def save_sets(path, make, labels, numbers):
    keys = [(kind, number) for number in numbers for kind in range(len(labels))]
    sets = [make(*key) for key in keys]
    arrays = {
        "frames": np.concatenate(sets),
        "offsets": np.cumsum([0, *map(len, sets)]),
        "labels": [labels[kind] for kind, _ in keys],
        "names": [f"{labels[kind]}/{number}" for kind, number in keys],
    }
    save(path, lambda file: np.savez(file, **arrays))
    return f"{ROOT}/{path}"


def describe_store(name):
    """Record the newest generation of a store."""
    head = Series.open(Location.of(f"{ROOT}/{name}"), "store").head()
    catalog = Catalog.load(head.manifest)
    sums = {
        feature: [float(s.sum(dtype=float)) for s in catalog.selection.load(feature)]
        for feature in catalog.widths
    }
    sets = [
        {"name": r.name, "label": r.label, "group": r.group, "frames": r.frames.size}
        | {"sums": {feature: sums[feature][i] for feature in sums}}
        for i, r in enumerate(catalog.records)
    ]
    expected["stores"].setdefault(name, {})[head.number] = {"features": catalog.widths, "sets": sets}


def describe_index(name, store, probes):
    """Record the newest generation of an index."""
    info, result = client.info(f"{ROOT}/{name}"), client.classify(f"{ROOT}/{name}", f"{ROOT}/{probes}")
    assert name == "twins-klda" or result.accuracy == 1, (name, result.accuracy)
    entry = expected["indexes"].setdefault(name, {"store": store, "probes": probes, "generations": {}})
    entry["generations"][info.generation] = {
        "sets": info.sets,
        "weights": info.weights,
        "labels": result.labels,
    }


def ingest(source, store, **options):
    client.ingest(source, f"{ROOT}/{store}", **options)
    describe_store(store)


def remove(store, name):
    client.remove(f"{ROOT}/{store}", name)
    describe_store(store)


def fit(store, index, **options):
    client.fit(f"{ROOT}/{store}", f"{ROOT}/{index}", **options)
    describe_index(index, store, f"{store}-probes.npz")


def reindex(store, index):
    client.reindex(f"{ROOT}/{index}")
    describe_index(index, store, f"{store}-probes.npz")


def write_pictures():
    """Default features, reading options, an accented class, and a removed set of that class."""
    people = [JOSE, "Josh", "Kim"]
    for kind, person in enumerate(people):
        for number in range(3):
            save_clip(f"{person}/clip{number}", pictures(kind, number))
    save_clip("Kim/draft", pictures(0, 9))
    save_sets("pictures-probes.npz", pictures, people, [20, 21])
    options = {"every": 2, "exclude": ["*/draft"]}
    ingest(f"{ROOT}/photos", "pictures", **options)
    fit("pictures", "pictures-klda", kernels="pixels/mean,hog/subspace,lbp/logeuclid", method="average")
    save_clip("Josh/clip3", pictures(1, 3))
    ingest(f"{ROOT}/photos", "pictures", **options)
    remove("pictures", f"{JOSE}/clip2")
    reindex("pictures", "pictures-klda")


def write_vectors():
    """Every kernel, every rule for weights, both classifiers, a projection, groups and a gram output."""
    labels = ["007", "7", ZOE, "Zoro"]
    save_sets("vectors-probes.npz", vectors, labels, [100, 101])
    ingest(save_sets("vectors-1.npz", vectors, labels, range(3)), "vectors")
    every_kernel = "affine,sanp,mean,subspace,logeuclid,cholesky,manifold,dmk,smk"
    fit("vectors", "vectors-klda")
    fit("vectors", "vectors-average", method="average", kernels=every_kernel)
    fit("vectors", "vectors-svm", method="dmk", classifier="svm", set={"dmk.anchors": 3})
    fit(
        "vectors", "vectors-projected", kernels="mean", set={"projection.width": 4, "klda.match": "euclidean"}
    )
    more = [vectors(kind, 3) for kind in range(4)]
    ingest(
        more, "vectors", labels=labels, names=[f"{label}/3" for label in labels], groups=["a", "a", "b", ZOE]
    )
    remove("vectors", "007/0")
    for index in ("vectors-klda", "vectors-svm"):
        reindex("vectors", index)
    client.gram(f"{ROOT}/vectors", f"{ROOT}/gram", kernels="mean,smk")


def write_many():
    """Integer labels, more classes than landmarks, and arrays too long to stand in a manifest's own file."""
    labels = list(range(5, 15))
    save_sets("many-probes.npz", vectors, labels, [100])
    ingest(save_sets("many.npz", vectors, labels, range(26)), "many")
    klda._INLINE_BYTES = 0  # as in a large gallery, whose coordinates have files of their own
    fit("many", "many-landmarks", kernels="mean,subspace", landmarks=9)


def write_pair():
    """Two classes of one set each."""
    save_sets("pair-probes.npz", vectors, ["no", "yes"], [100, 101])
    ingest(save_sets("pair.npz", vectors, ["no", "yes"], [0]), "pair")
    fit("pair", "pair-klda", kernels="mean,logeuclid")


def write_twins():
    """One person in both Unicode forms, whom the release took for two, with one set's name in both forms."""
    save_sets("twins-probes.npz", vectors, [JOSE, "Josh", "Kim"], [100, 101])
    ingest(save_sets("twins-1.npz", vectors, [JOSE, "Josh", "Kim"], range(3)), "twins")
    composed = unicodedata.normalize("NFC", JOSE)
    names = [f"{composed}/{number}" for number in (2, 3)]
    ingest([vectors(0, 12), vectors(0, 13)], "twins", labels=[composed] * 2, names=names)
    fit("twins", "twins-klda", kernels="mean,subspace")


def write_failed_job():
    """A job that can be resumed once its source is there."""
    try:
        client.ingest(f"{ROOT}/late.npz", f"{ROOT}/vectors", every=2)
    except dk.InputError:
        save_sets("late.npz", vectors, ["007", "7"], [50])
    expected["jobs"] = [{"job": r.job, "command": r.command, "state": r.state} for r in client.jobs()]


if __name__ == "__main__":
    for write in (write_pictures, write_vectors, write_pair, write_twins, write_many, write_failed_job):
        write()
    files.pipe_file(f"{ROOT}/expected.json", json.dumps(expected).encode())
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for path in files.find(ROOT):
            archive.writestr(path.removeprefix("/released/"), files.cat_file(path))
