"""Peak memory and bytes written, where a careless design would grow fastest.

usage: python -m benchmarks.limits

Each case runs in a process of its own, which may map 8 GiB at most. Linux only.
"""

import multiprocessing
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import fedopt
from benchmarks.rounds.contenders.fedopt import task_of
from fedopt.models import MLP

Case = Callable[[Path], dict[str, Any]]


def categories(folder: Path) -> dict[str, Any]:
    draws, rows = np.random.default_rng(0), 2_000_000
    names = [f"c{i}" for i in range(1000)]
    table = pd.DataFrame(
        {
            f"x{i}": pd.Categorical.from_codes(draws.integers(1000, size=rows), names)
            for i in range(10)
        }
    )
    table["site"], table["label"] = draws.integers(2, size=(2, rows))
    table.to_csv(path := folder / "table.csv", index=False)
    columns = {"tabular_client_column": "site", "tabular_label_column": "label"}
    return columns | {"task": "tabular", "data_path": path, "total_rounds": 1}


def population(algorithm: str, clients: int, cohort: int, _: Path) -> dict[str, Any]:
    draws = np.random.default_rng(0)
    rows = draws.random((4, 784), np.float32), draws.integers(0, 10, 4, np.int32)
    task = task_of("population", MLP((784, 64, 10)), [rows] * clients)
    flags = {"task": task, "algorithm": algorithm, "clients_per_round": cohort}
    flags |= {"total_rounds": max(2, clients // cohort), "client_learning_rate": 0.01}
    return flags if algorithm == "fedavg" else flags | {"max_client_state_mb": 16}


def long_run(rounds: int, _: Path) -> dict[str, Any]:
    task = task_of("long", MLP((2, 2)), [(np.ones((1, 2), np.float32), np.zeros(1, np.int32))])
    return {"task": task, "clients_per_round": 1, "total_rounds": rounds}


CASES: dict[str, Case] = {
    "2,000,000 rows with 10 columns of 1,000 categories": categories,
    "FedAvg, 20,000 clients a round": partial(population, "fedavg", 20_000, 20_000),
    "SCAFFOLD, 20,000 clients a round": partial(population, "scaffold", 20_000, 20_000),
    "Ditto, 1,000 of 10,000 clients a round": partial(population, "ditto", 10_000, 1000),
    "10,000 rounds": partial(long_run, 10_000),
    "100,000 rounds": partial(long_run, 100_000),
}


def measure(name: str) -> str:
    resource.setrlimit(resource.RLIMIT_AS, (8 * 2**30, 8 * 2**30))
    with tempfile.TemporaryDirectory() as folder:
        flags = CASES[name](Path(folder))
        before = psutil.Process().io_counters().write_chars
        fedopt.run(**flags, root_output_dir=folder)
        written = psutil.Process().io_counters().write_chars - before
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"| {name} | {peak:,.0f} | {written / 2**20:,.0f} |"


def main() -> None:
    print("| Case | Peak MiB | MiB written |\n|---|---:|---:|")
    for name in CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure, name).result(), flush=True)


if __name__ == "__main__":
    main()
