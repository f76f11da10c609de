"""CPU time and peak memory of reading a table, and one that is ten times as long.

usage: python benchmarks/table_scaling.py [ROWS]

ROWS, the shorter length, is 100,000 by default. Each measurement is a fresh process that reads
the CSV, splits it, fits the encoding and encodes every client: first with an empty cache, then
with a filled one. What the imports cost is left out. Needs Linux or macOS.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import fedopt.data.tables.schema  # noqa: F401  (PyArrow is to be loaded before the clock starts.)
from fedopt.data import DataSettings
from fedopt.data.partitions import Natural
from fedopt.tasks.base import prepare
from fedopt.tasks.tabular import Tabular

ROWS_PER_CLIENT = 100


def write_table(path: Path, rows: int) -> None:
    """Eight numeric columns with 2% gaps, two categorical ones, a client and a label."""
    draws = np.random.default_rng(0)
    numbers = draws.normal(0, 100, (rows, 8)).round(4)
    numbers[draws.random(numbers.shape) < 0.02] = np.nan
    frame = pd.DataFrame(numbers).add_prefix("x")
    frame["colour"] = draws.choice(["red", "green", "blue"], rows)
    frame["letter"] = draws.choice(list("abcdefghij"), rows)
    frame["client"] = draws.integers(max(rows // ROWS_PER_CLIENT, 1), size=rows)
    frame["label"] = draws.integers(2, size=rows)
    frame.to_csv(path, index=False, na_rep="?")


def measure(path: Path) -> tuple[float, float]:
    """Seconds of CPU, and MiB by which the process grew at most."""
    resident, start = psutil.Process().memory_info().rss, time.process_time()
    task = Tabular("label", "client")
    data = prepare(task, DataSettings(str(path)), Natural())
    examples = task.preprocessor(data)
    for records in data.train:
        examples(records, None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return time.process_time() - start, (peak - resident) / 2**20


def main(shorter: int) -> None:
    context, figures = multiprocessing.get_context("spawn"), []
    headings = ("rows", "first: s", "MiB", "cached: s", "MiB")
    print(*(f"{heading:>10}" for heading in headings))
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
    ):
        os.environ["FEDOPT_CACHE_DIR"] = folder
        for rows in (shorter, 10 * shorter):
            path = Path(folder, f"{rows}.csv")
            # A child inherits its parent's peak, so the parent must stay small.
            fresh.submit(write_table, path, rows).result()
            figures.append([*fresh.submit(measure, path).result()])
            figures[-1] += fresh.submit(measure, path).result()
            print(f"{rows:>10,}", *(f"{figure:>10.2f}" for figure in figures[-1]))
    print(f"{'ratio':>10}", *(f"{ratio:>10.1f}" for ratio in np.divide(figures[1], figures[0])))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
