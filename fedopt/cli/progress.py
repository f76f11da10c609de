"""Shows how a run goes: a bar on a terminal, else plain lines."""

import sys
import time
from typing import Any

from fedopt.data.clients import FederatedData
from fedopt.experiment.loop import Observer
from fedopt.flags.config import Config
from fedopt.records.metrics import Row

_HEADLINES = ("train/loss", "eval/loss", "eval/accuracy", "privacy/epsilon")
_SECONDS_BETWEEN_LINES = 10


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


class Progress(Observer):
    def __init__(self) -> None:
        self.has_started = False
        self.latest: Row = {}
        self._bar: Any = None

    def started(self, config: Config, data: FederatedData, rows: list[Row]) -> None:
        self.has_started, self._total = True, config.training.total_rounds
        self._first = max(len(rows) - 1, 0)
        self._start = self._printed = time.monotonic()
        for row in rows:
            self.latest |= row
        cohort = f"{len(data.train):,} clients, {config.training.clients_per_round:,} a round"
        resumed = f", resuming after round {self._first}" if rows else ""
        print(f"{config.name}: {cohort}, {self._total:,} rounds{resumed}", flush=True)
        if sys.stdout.isatty():
            from rich import progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=None), "{task.description}", expand=True
            )
            self._task = self._bar.add_task("starting", total=self._total, completed=self._first)
            self._bar.start()

    def finished_round(self, row: Row) -> None:
        self.latest |= row
        number, now = int(row["round_num"]), time.monotonic()
        if number == 0:
            self._start = now
        parts = [f"round {number}/{self._total}"]
        parts += [f"{name} {self.latest[name]:.4g}" for name in _HEADLINES if name in self.latest]
        if self._first < number < self._total:
            pace = (now - self._start) / (number - self._first)
            parts.append(f"{duration(pace * (self._total - number))} left")
        is_milestone = number == self._first + 1 or number % max(self._total // 10, 1) == 0
        if self._bar is not None:
            self._bar.update(self._task, completed=number, description="  ".join(parts))
        elif is_milestone or number == self._total or now - self._printed > _SECONDS_BETWEEN_LINES:
            print("  ".join(parts), flush=True)
            self._printed = now

    def tested(self, clients: int, total: int) -> None:
        text, now = f"testing: {clients:,}/{total:,} clients", time.monotonic()
        if self._bar is not None:
            self._bar.update(self._task, description=text)
        elif now - self._printed > _SECONDS_BETWEEN_LINES:
            print(text, flush=True)
            self._printed = now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
