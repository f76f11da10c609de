"""How time and memory grow with the cohort and with the number of rounds.

usage: python -m benchmarks.scaling
"""

import multiprocessing
import resource
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil

from benchmarks.rounds.contenders.fedopt import MODELS, task_of
from fedopt.experiment.loop import execute
from fedopt.experiment.training import Observer
from fedopt.flags.config import Config
from fedopt.records.metrics import Row

_POPULATION = 10_000


class Gauge(Observer):
    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.megabytes: list[float] = []
        self.peak_megabytes = 0.0

    def finished_round(self, row: Row) -> None:
        if row["round_num"]:
            self.seconds.append(row["time/train_seconds"])
            self.megabytes.append(psutil.Process().memory_info().rss / 2**20)
            self.peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(model: str, cohort: int, rounds: int) -> Gauge:
    """Clients of log-normal sizes, 40 rows in the median, who are views of one pool of rows."""
    draws, gauge = np.random.default_rng(0), Gauge()
    x, y = draws.random((1000, 28, 28, 1), np.float32), draws.integers(0, 62, 1000, np.int32)
    sizes = np.clip(draws.lognormal(np.log(40), 0.5, _POPULATION), 1, 1000).astype(int)
    with tempfile.TemporaryDirectory() as folder:
        clients = [(x[:size], y[:size]) for size in sizes]
        flags = {"task": task_of(model, MODELS[model], clients)}
        flags |= {"clients_per_round": cohort, "total_rounds": rounds, "root_output_dir": folder}
        execute(Config.from_flags(flags | {"client_learning_rate": 0.003}), gauge)
    return gauge


def in_fresh_process(model: str, cohort: int, rounds: int) -> Gauge:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, model, cohort, rounds).result()


def main() -> None:
    print("| 2nn, clients a round | Median round, s | ms a client | Peak MiB |\n|---|---|---|---|")
    for cohort, rounds in ((10, 50), (100, 20), (1000, 5), (10_000, 3)):
        gauge = in_fresh_process("2nn", cohort, rounds)
        median = statistics.median(gauge.seconds[1:])
        cells = f"{median:.3f} | {1000 * median / cohort:.2f} | {gauge.peak_megabytes:.0f}"
        print(f"| {cohort:,} | {cells} |", flush=True)
    print("\n| logistic, rounds | Median round, ms | Resident MiB |\n|---|---|---|")
    gauge = in_fresh_process("logistic", 10, 2000)
    for first in (100, 900, 1800):
        span = slice(first, first + 200)
        seconds, size = statistics.median(gauge.seconds[span]), max(gauge.megabytes[span])
        print(f"| {first + 1} to {first + 200} | {1000 * seconds:.1f} | {size:.0f} |")


if __name__ == "__main__":
    main()
