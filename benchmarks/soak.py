"""Kill `ingest`, `gram` and `fit` at random moments, and check that nothing is lost and nothing is wrong.

    python -m benchmarks.soak [--kills 100] [--seed 0]

A round takes one command through `kill -9` after `kill -9`, of its driver or of a worker, and then lets it finish.
After every kill, its output must be the old one or the new one, whole. At the end it must be the output of an
undisturbed run. A kill counts only if its job had begun and had not ended.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import zarr

import distkernels as dk

COMMANDS = ("ingest", "gram", "fit")
KERNELS = "mean,subspace,logeuclid,cholesky,affine"
VICTIMS = ["driver"] * 6 + ["driver of a cluster", "worker"]
KILLS_A_ROUND = 3


def write_sets(folder, numbers):
    for i in numbers:
        centre = np.random.default_rng(i % 8).normal(size=48)
        (folder / f"class{i % 8}").mkdir(parents=True, exist_ok=True)
        np.save(
            folder / f"class{i % 8}/{i}.npy", centre + 2 * np.random.default_rng([1, i]).normal(size=(20, 48))
        )


def run(client, command, folder, out):
    if command == "ingest":
        return client.ingest(folder / "source", out)
    return client.run(command, folder / "store.zarr", out, kernels=KERNELS)


def drive(command, folder, out, workers):
    with dk.Client(workers=workers) as client:
        run(client, command, folder, out)


def content(client, command, folder, out):
    """Numbers that depend on all of the output, or None for a `gram` that every reader sees to be unfinished."""
    if command == "gram":
        try:
            group = zarr.open_group(out, mode="r")
        except FileNotFoundError:
            return None
        client.verify(out)
        return np.stack([group[f"vectors/{kernel}"][:] for kernel in KERNELS.split(",")])
    client.verify(out)
    index, probes = (
        (folder / "old-fit.zarr", out) if command == "ingest" else (out, folder / "old-ingest.zarr")
    )
    return np.array(client.classify(index, probes).scores)


def same(found, expected):
    if found is None or expected is None:
        return found is expected
    return found.shape == expected.shape and np.allclose(found, expected, atol=1e-4)


class Soak:
    def __init__(self, client, folder, seed):
        self.client, self.folder, self.out, self.chance = (
            client,
            folder,
            folder / "out.zarr",
            random.Random(seed),
        )
        self.kills, self.rounds_with_reuse = Counter(), 0
        self.context = multiprocessing.get_context("forkserver")  # so that kills fall on work, not on imports
        self.context.set_forkserver_preload(["zarr", "scipy.linalg", "distkernels.client"])

        write_sets(folder / "source", range(40))
        client.ingest(folder / "source", folder / "old-ingest.zarr")
        client.fit(folder / "old-ingest.zarr", folder / "old-fit.zarr", kernels="mean")
        write_sets(folder / "source", range(40, 240))
        client.ingest(folder / "source", folder / "store.zarr")
        self.old, self.new, self.seconds = {}, {}, {}
        for command in COMMANDS:
            self.old[command] = self.reset(command)
            run(client, command, folder, self.out)
            self.new[command] = content(client, command, folder, self.out)
            assert not same(self.old[command], self.new[command])
            for workers in (0, 2):
                self.reset(command)
                driver, job = self.start(command, workers)
                driver.join()
                self.seconds[command, workers] = job.record().seconds

    def reset(self, command):
        shutil.rmtree(self.out, ignore_errors=True)
        if command != "gram":
            shutil.copytree(self.folder / f"old-{command}.zarr", self.out)
        return content(self.client, command, self.folder, self.out)

    def start(self, command, workers):
        last = self.client.jobs(limit=1)[0].job
        driver = self.context.Process(target=drive, args=(command, self.folder, self.out, workers))
        driver.start()
        while (newest := self.client.jobs(limit=1)[0].job) == last:
            time.sleep(0.002)
        return driver, self.client.job(newest)

    def strike(self, command):
        """Start the command and kill one of its processes. Returns its job."""
        victim = self.chance.choice(VICTIMS)
        workers = 0 if victim == "driver" else 2
        driver, job = self.start(command, workers)
        time.sleep(self.chance.uniform(0, self.seconds[command, workers]))
        children, hit = [], False
        with suppress(psutil.NoSuchProcess, IndexError):
            children = psutil.Process(driver.pid).children()
            (self.chance.choice(children) if victim == "worker" else psutil.Process(driver.pid)).kill()
            hit = job.status() != "done"
        driver.join()
        assert not any(map(is_alive, psutil.wait_procs(children, timeout=10)[1])), (
            "a worker outlived its driver"
        )
        assert job.status() in (["done"] if victim == "worker" else ["done", "lost"]), job.record()
        self.kills[command, victim] += hit and (victim == "worker" or job.status() == "lost")
        found = content(self.client, command, self.folder, self.out)
        is_old = job.status() == "lost" and same(found, self.old[command])
        assert is_old or same(found, self.new[command]), f"{command} left a wrong output in {self.out}"
        return job

    def round(self, command, n_kills):
        self.reset(command)
        for _ in range(n_kills):
            if (job := self.strike(command)).status() == "done":
                break
        else:
            job = self.client.resume(job.id)
        self.rounds_with_reuse += bool(job.record().summary.get("pairs_reused"))
        if command != "gram":
            self.client.gc(self.out, keep=1)
        assert same(content(self.client, command, self.folder, self.out), self.new[command]), (
            f"{command} ended wrong"
        )


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    started, folder, n_rounds = time.monotonic(), Path(tempfile.mkdtemp(prefix="soak-")), 0
    os.environ["DISTKERNELS_JOBS"] = str(folder / "jobs")
    with dk.Client(workers=0) as client:
        soak = Soak(client, folder, arguments.seed)
        while (left := arguments.kills - soak.kills.total()) > 0:
            counts = {
                command: sum(soak.kills[command, each] for each in set(VICTIMS)) for command in COMMANDS
            }
            soak.round(min(COMMANDS, key=counts.get), min(left, KILLS_A_ROUND))
            n_rounds += 1
    shutil.rmtree(folder)  # after a failure, it stays to be looked at

    victims = list(dict.fromkeys(VICTIMS))
    print(f"| Command | {' | '.join(victims)} |\n| --- |{' ---: |' * len(victims)}")
    for command in COMMANDS:
        print(f"| `{command}` | {' | '.join(str(soak.kills[command, victim]) for victim in victims)} |")
    print(
        f"\n{soak.kills.total()} kills in {n_rounds} rounds and {time.monotonic() - started:.0f} s; nothing was lost "
        f"or wrong. In {soak.rounds_with_reuse} rounds the last job reused pairs of a killed one."
    )


if __name__ == "__main__":
    main()
