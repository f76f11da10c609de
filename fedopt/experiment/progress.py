"""Shows how a run goes: a bar on a terminal or in a notebook, else plain lines."""

import sys
import time

from fedopt.data.clients import FederatedData
from fedopt.experiment.training import Observer
from fedopt.flags.config import Config
from fedopt.records.metrics import Row

_HEADLINES = ("train/loss", "eval/loss", "eval/perplexity", "eval/accuracy", "privacy/epsilon")
_SECONDS_BETWEEN_LINES = 10


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _Lines:
    def __init__(self, done: int, total: int) -> None:
        self._shown = time.monotonic()

    def update(self, done: int, text: str, is_milestone: bool) -> None:
        if is_milestone or time.monotonic() - self._shown > _SECONDS_BETWEEN_LINES:
            print(text, flush=True)
            self._shown = time.monotonic()

    def close(self) -> None:
        pass


class Bar:
    """As text in a notebook too, where tqdm's own bar would need ipywidgets."""

    def __init__(self, done: int, total: int) -> None:
        from tqdm import tqdm

        form = "{bar:20} {desc}"
        self._bar = tqdm(
            None, "starting", total, file=sys.stdout, initial=done, bar_format=form, miniters=0
        )

    def update(self, done: int, text: str, is_milestone: bool) -> None:
        self._bar.set_description_str(text, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        self._bar.close()


class ProgressDisplay(Observer):
    def __init__(self) -> None:
        self.has_started = False
        self.latest: Row = {}

    def started(self, config: Config, data: FederatedData, rows: list[Row]) -> None:
        self._total, self._first = config.training.total_rounds, max(len(rows) - 1, 0)
        self._start = time.monotonic()
        for row in rows:
            self.latest |= row
        cohort = f"{len(data.train):,} clients, {config.training.clients_per_round:,} a round"
        resumed = f", resuming after round {self._first}" if rows else ""
        print(f"{config.name}: {cohort}, {self._total:,} rounds{resumed}", flush=True)
        view = Bar if is_in_notebook() or sys.stdout.isatty() else _Lines
        self._view, self.has_started = view(self._first, self._total), True

    def finished_round(self, row: Row) -> None:
        self.latest |= row
        number, now = int(row["round_num"]), time.monotonic()
        if number == 0:
            self._start = now
        parts = [f"round {number}/{self._total}"]
        for name in filter(self.latest.__contains__, _HEADLINES):
            parts.append(f"{name} {self.latest[name]:.4g}{'' if name in row else ' (earlier)'}")
        if self._first < number < self._total:
            pace = (now - self._start) / (number - self._first)
            parts.append(f"{duration(pace * (self._total - number))} left")
        is_tenth = number % max(self._total // 10, 1) == 0
        is_milestone = is_tenth or number in (self._first + 1, self._total)
        self._view.update(number, "  ".join(parts), is_milestone)

    def tested(self, clients: int, total: int) -> None:
        self._view.update(self._total, f"testing: {clients:,}/{total:,} clients", False)

    def close(self) -> None:
        if self.has_started:
            self._view.close()
