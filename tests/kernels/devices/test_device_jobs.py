"""Whole jobs on the PyTorch devices."""

import threading

import numpy as np
import pytest

import distkernels as dk
from distkernels.kernels.subspace import Subspace
from tests.kernels.making import assert_close, random_sets

pytestmark = pytest.mark.parametrize("device", ["torch:cpu", "cuda"], indirect=True)


def test_a_small_gpu_takes_large_tiles_in_blocks_from_its_own_threads(device, monkeypatch):
    sets = list(random_sets([2, 3, 5] * 700, 9))
    wanted = dk.pairwise_distances(sets, metric="subspace")
    tile, calls = Subspace.tile, []

    def watched(self, rows, columns):
        calls.append((threading.current_thread().name, len(rows)))
        return tile(self, rows, columns)

    monkeypatch.setattr(Subspace, "tile", watched)
    monkeypatch.setattr(device, "memory_bytes", 5_000_000)
    assert_close(dk.pairwise_distances(sets, metric="subspace", device=device.name), wanted)
    threads, sides = zip(*calls, strict=True)
    assert all(name.startswith("distkernels-gpu") for name in threads)
    assert 1024 < max(sides) < 2048


def test_an_index_from_either_device_gives_the_same_answers_on_the_other(device, tmp_path):
    random = np.random.default_rng(0)
    for label, centre in enumerate(random.normal(size=(3, 12))):
        for number in range(6):
            folder = tmp_path / ("gallery" if number < 4 else "probes") / f"class{label}"
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{number}.npy", centre + random.normal(size=(5 + 4 * number, 12)))
    answers = []
    with dk.Client(workers=0) as client:
        client.ingest(tmp_path / "gallery", tmp_path / "store")
    for maker, reader in ("cpu", "cpu"), ("cpu", device.name), (device.name, "cpu"):
        index = tmp_path / f"index{len(answers)}"
        with dk.Client(workers=0, device=maker) as client:
            client.fit(tmp_path / "store", index, method="average")
        with dk.Client(workers=0, device=reader) as client:
            answers.append(client.classify(index, tmp_path / "probes").to_dict()["predictions"])
    for other in answers[1:]:
        assert [each["label"] for each in other] == [each["label"] for each in answers[0]]
        assert [each["score"] for each in other] == pytest.approx(
            [each["score"] for each in answers[0]], abs=1e-4
        )
