"""The ETH-80 tables of the SKL and DMK papers, measured beside the published figures.

    python examples/paper_tables.py eth80/

The folder holds <class>/<object>/<pictures>: ETH-80, by B. Leibe and B. Schiele (CVPR 2003). As in both papers,
frames are 20×20 grey pixels, and five objects of each class are the gallery and the other five the probes.
"""

import argparse
import tempfile
from pathlib import Path

import distkernels as dk

# For each of our methods: the paper's name for it, and its mean accuracy and standard deviation there.
SKL = {
    "affine": ("KLDA, affine hull", 74.80, 2.83),
    "sanp-kernel": ("KLDA, SANP", 72.38, 3.21),
    "mean": ("KLDA, mean", 71.11, 4.67),
    "subspace": ("KLDA, subspace", 90.25, 1.16),
    "logeuclid": ("KLDA, log-Euclidean", 89.07, 1.72),
    "cholesky": ("KLDA, Cholesky", 90.65, 1.58),
    "manifold": ("KLDA, MMD", 85.25, 3.12),
    "average": ("KLDA, average kernel", 87.01, 5.94),
    "mmd": ("MMD", 69.72, 4.01),
    "ahisd": ("AHISD", 71.80, 8.61),
    "chisd": ("CHISD", 72.09, 8.11),
    "sanp": ("SANP", 72.15, 8.61),
    "cdl": ("CDL", 89.51, 3.68),
    "mkldr": ("MKLDR", 90.70, 5.62),
    "skl-printed": ("SKL", 94.75, 0.31),
    "skl": ("SKL", 94.75, 0.31),
}
DMK = {
    "gda": ("GDA", 95.0, 3.9),
    "cdl": ("CDL", 91.5, 3.5),
    "smk": ("SMK, p = 1", 93.0, 2.9),
    "smk3": ("SMK, p = 3", 93.7, 3.8),
    "dmk": ("DMK", 96.8, 1.5),
}
SEVEN_DISTANCES = "affine,sanp,mean,subspace,logeuclid,cholesky,manifold"
# The SKL paper's rule for weights, and its match with the nearest gallery set.
SKL_SETTINGS = {"skl.rule": "discriminant", "skl.ridge": 1, "klda.match": "direction"}
PAPERS = [
    ("SKL, tables 2 and 3", SKL, {"kernels": SEVEN_DISTANCES, "set": SKL_SETTINGS}),
    ("DMK, table 1", DMK, {"classifier": "svm", "set": {"dmk.anchors": 5, "dmk.neighbors": 30}}),
]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the ETH-80 tables of the SKL and DMK papers.")
    parser.add_argument("folder", help="ETH-80, as <class>/<object>/<pictures>")
    parser.add_argument("--repeats", type=int, default=30, help="random splits; the papers use 10")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, dk.Client() as client:
        store = Path(scratch) / "eth.zarr"
        client.ingest(given.folder, store, features="pixels")
        for title, rows, options in PAPERS:
            result = client.evaluate(
                store, method=list(rows), gallery_per_class=5, repeats=given.repeats, **options
            )
            print(f"\n{title}\n\n| In the paper | Method | Published | Measured | Difference |")
            print("| --- | --- | ---: | ---: | ---: |")
            for method, (name, mean, spread) in rows.items():
                ours, std = (100 * result.methods[method][key] for key in ("accuracy", "std"))
                cells = f"{mean:.1f} ± {spread:.1f} | {ours:.1f} ± {std:.1f} | {ours - mean:+.1f}"
                print(f"| {name} | `{method}` | {cells} |")


if __name__ == "__main__":
    main()
