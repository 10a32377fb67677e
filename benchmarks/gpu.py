"""A GPU against its own bare float32 product and against one CPU core, on sets of ETH-80's shape.

python -m benchmarks.gpu [--device cuda] [--sets 20000] [KERNEL...]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import distkernels as dk
from distkernels.kernels import KERNELS
from distkernels.kernels.base import Kernel
from distkernels.kernels.batch import Batch
from distkernels.kernels.devices import get_device
from distkernels.kernels.devices.base import Device
from distkernels.matrices.plan import Budget, Grid, tile_side
from distkernels.sets import Floats, Sets

FRAMES, WIDTH = 41, 400
PRODUCTS = {
    "dmk": (10, 10, WIDTH),
    "subspace": (1, 10, WIDTH),
    "logeuclid": (1, 1, WIDTH * (WIDTH + 1) // 2),
    "cholesky": (1, 1, WIDTH * (WIDTH + 1) // 2),
    "smk": (1, FRAMES, WIDTH),
    "pairs": (1, FRAMES, WIDTH),
    "maxsim": (1, FRAMES, WIDTH),
    "cosine": (1, 1, WIDTH),
}
"""Products for one pair of sets, rows of a set in each, and the length of a row."""
CPU_SETS = 400


def make_sets(count: int) -> Floats:
    """(count, 41, 400): a mean, 40 directions of falling spread, and a little noise."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(count, *shape, generator=generator)

    frames = (normal(FRAMES, 40) * torch.arange(1, 41) ** -0.7) @ normal(40, WIDTH)
    return (0.5 + 0.1 * frames + 0.1 * normal(1, WIDTH)).numpy()


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of some runs, with the GPU's queue drained."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        if torch.cuda.is_initialized():
            for index in range(torch.cuda.device_count()):
                torch.cuda.synchronize(index)
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def bare_seconds(name: str, device: Device, count: int) -> float | None:
    """One triangle of the kernel's arithmetic, at the rate of a large product with rows of that length."""
    if name not in PRODUCTS:
        return None
    products, rows, length = PRODUCTS[name]
    side = device.block_rows * 2 if length == WIDTH else device.block_rows // 2
    a, b = (device.put(torch.randn(side, length)) for _ in range(2))
    return seconds(lambda: a @ b.T) * products * (count * rows / side) ** 2 / 2


def stage_seconds(kernel: Kernel, device: Device, sets: Sets, side: int) -> tuple[float, float]:
    """On one thread: representing all sets, uploads included, and all tiles of one triangle, downloads included."""
    grid, blocks = Grid.regular(len(sets), len(sets), side, symmetric=True), []
    parts = [sets.take(grid.rows(i)) for i in range(len(grid.row_edges) - 1)]

    def represent() -> None:
        blocks[:] = [kernel.represent(Batch(part, device)) for part in parts]

    def tile() -> None:
        fresh = [block.take(slice(None)) for block in blocks]  # without their memos
        for i, j in grid.positions():
            kernel.tile(fresh[i], fresh[j])

    return seconds(represent, 2), seconds(tile, 2)


def measure(name: str, device: Device, X: Floats) -> str:
    sets = Sets.from_arrays(X)
    kernel = KERNELS[name]().fit(sets.take(slice(600)), 0)
    function = dk.pairwise_distances if kernel.is_distance else dk.pairwise_kernels
    whole = seconds(lambda: function(X, None, name, device=device.name))
    represent, tiles = stage_seconds(kernel, device, sets, tile_side(256, Budget.of(0, device.memory_bytes)))
    fit = seconds(lambda: kernel.fit(sets.take(slice(600)), 0)) if kernel.needs_fit else 0
    with threadpool_limits(1):
        few = sets.take(slice(CPU_SETS))
        per_set, per_pair = stage_seconds(kernel, get_device("cpu"), few, CPU_SETS)
    core = fit + per_set * len(X) / len(few) + per_pair * (len(X) / len(few)) ** 2
    bare = bare_seconds(name, device, len(X))
    shares = [f"{bare:.2f}", f"{bare / tiles:.0%}", f"{bare / whole:.0%}"] if bare else [""] * 3
    times = [f"{each:.2f}" for each in (whole, fit, represent, tiles)]
    return f"| `{name}` | " + " | ".join([*times, *shares, f"{core:.0f}", f"{core / whole:.0f}×"]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=["dmk", "subspace", "logeuclid"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--sets", type=int, default=20_000)
    options = parser.parse_args()
    device, X = get_device(options.device), make_sets(options.sets)
    card = torch.cuda.get_device_name(options.device) if device.memory_bytes else "no GPU"
    print(
        f"{len(X):,} sets; {card}; PyTorch {torch.__version__}; NumPy {np.__version__}. Times are in seconds."
    )
    print(f"One core is scaled up from {min(CPU_SETS, len(X))} sets.\n")
    print(
        "| Kernel | Whole call | k-means | Representing | Tiles | Bare product | Tiles' share of its rate "
        "| Whole call's share | One core | Speed-up |\n" + "| --- " * 10 + "|"
    )
    for name in options.kernels:
        print(measure(name, device, X), flush=True)


if __name__ == "__main__":
    main()
