"""Shows how a run goes: a bar on a terminal or in a notebook, else plain lines."""

import html
import sys
import time

from fedopt.data.clients import FederatedData
from fedopt.experiment.loop import Observer
from fedopt.flags.config import Config
from fedopt.records.metrics import Row

_HEADLINES = ("train/loss", "eval/loss", "eval/perplexity", "eval/accuracy", "privacy/epsilon")
_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_REDRAWS = 0.2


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


class _TerminalBar:
    def __init__(self, done: int, total: int) -> None:
        from rich.progress import BarColumn, Progress

        self._bar = Progress(BarColumn(bar_width=None), "{task.description}", expand=True)
        self._task = self._bar.add_task("starting", total=total, completed=done)
        self._bar.start()

    def update(self, done: int, text: str, is_milestone: bool) -> None:
        self._bar.update(self._task, completed=done, description=text)

    def close(self) -> None:
        self._bar.stop()


class NotebookBar:
    """Plain HTML, since rich's bar would need ipywidgets."""

    def __init__(self, done: int, total: int) -> None:
        from IPython.display import display

        self._done, self._total, self._text = done, total, "starting"
        self._output = display(self._content(), raw=True, display_id=True)
        self._shown = time.monotonic()

    def _content(self) -> dict[str, str]:
        bar = f'<progress value="{self._done}" max="{self._total}"></progress>'
        text = f'<code style="white-space: pre-wrap">{html.escape(self._text)}</code>'
        return {"text/html": f"{bar} {text}", "text/plain": self._text}

    def update(self, done: int, text: str, is_milestone: bool) -> None:
        self._done, self._text = done, text
        if is_milestone or time.monotonic() - self._shown > _SECONDS_BETWEEN_REDRAWS:
            self._output.update(self._content(), raw=True)
            self._shown = time.monotonic()

    def close(self) -> None:
        self._output.update(self._content(), raw=True)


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
        view = NotebookBar if is_in_notebook() else _TerminalBar if sys.stdout.isatty() else _Lines
        self._view, self.has_started = view(self._first, self._total), True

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
        is_tenth = number % max(self._total // 10, 1) == 0
        is_milestone = is_tenth or number in (self._first + 1, self._total)
        self._view.update(number, "  ".join(parts), is_milestone)

    def tested(self, clients: int, total: int) -> None:
        self._view.update(self._total, f"testing: {clients:,}/{total:,} clients", False)

    def close(self) -> None:
        if self.has_started:
            self._view.close()
