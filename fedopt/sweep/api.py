"""`fedopt sweep`, as a function."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fedopt import plugins
from fedopt.analysis.load.reading import read_runs
from fedopt.errors import InputError
from fedopt.experiment.build import in_memory
from fedopt.experiment.progress import Bar, is_in_notebook
from fedopt.flags import functions
from fedopt.flags.resolve import checked, unknown_flag
from fedopt.flags.table import flag_table
from fedopt.registry import is_built_in
from fedopt.sweep import options
from fedopt.sweep.campaign import Campaign, SweepObserver, settled
from fedopt.sweep.grid import Grid, load_plugins, refuse_flags_of_one_run
from fedopt.sweep.jobs import RunEnding
from fedopt.sweep.points import Point
from fedopt.sweep.source import DictSource, FileSource, Source

_log = logging.getLogger(__name__)


def run(
    grid: str | os.PathLike[str] | Mapping[str, Any],
    *,
    data: pd.DataFrame | None = None,
    dry_run: bool = False,
    progress: bool = True,
    **flags: Any,
) -> pd.DataFrame:
    """Runs a grid of experiments, or resumes it, as `fedopt sweep` does.

    Args:
        grid: The path of a grid file, or a dict with the same keys and tables.
        data: A table for `task="tabular"` or `"text"`, in place of `data_path`.
        dry_run: Check the grid and list its runs, but start none.
        progress: Print a line as each run ends, or in a notebook show a bar.
        **flags: Flags of `fedopt sweep`, which override the grid. `initial_weights` may be a
            `Result` or a dict of arrays.

    Returns:
        A row for each run: `run`, `method`, `status`, the flags that the grid varies, the final
        `test/*` metrics, `reason` and `folder`. A run that fails is a row too, and stops no other.

    Raises:
        InputError: For a mistake in the grid or the flags, before any run starts.

    Example:
        >>> grid = {"seeds": [1, 2], "grid": {"client_learning_rate": [0.1, 0.3]}}
        >>> runs = fedopt.sweep.run(grid, total_rounds=20)
        >>> runs.groupby("client_learning_rate")["test/accuracy"].mean()
    """
    source = _source_of(grid)
    load_plugins(source)
    if isinstance(data, str) and ".py:" in data:
        flags, data = flags | {"data": data}, None
    for name, value in (flags | {"data": data}).items():
        if functions.is_object(name, value):
            raise InputError(
                f"{name}= is an object of this process, and a sweep's workers are others. Put it "
                f'in a file, and give {name}="FILE.py:NAME".'
            )
    with in_memory.as_flags(data, flags) as given:
        campaign = Campaign(Grid(source, _checked(given)))
        _refuse_unimportable(campaign.points)
        if dry_run:
            return _frame({point: settled(point) for point in campaign.points})
        try:
            outcomes = campaign.run(_observer(progress))
        except KeyboardInterrupt as stop:
            stop.add_note("The runs are saved. The same call goes on from there.")
            raise
    if failed := sum(outcome.status == "failed" for outcome in outcomes.values()):
        details = campaign.ledger.folder / "failures"
        _log.warning("%d of %d runs failed. Details are in %s.", failed, len(outcomes), details)
    if edit := campaign.edit_since_start():
        _log.warning("%s", edit)
    return _frame({point: outcomes[point] for point in campaign.points})


def _source_of(grid: object) -> Source:
    if isinstance(grid, Mapping):
        return DictSource(grid)
    if isinstance(grid, str | os.PathLike):
        return FileSource(Path(grid).expanduser())
    raise InputError(f"The grid must be a file's path or a dict, not a {type(grid).__name__}.")


def _checked(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags as a command line would give them, with their plug-ins loaded."""
    given = dict(flags)
    refuse_flags_of_one_run(given)
    if "plugin" in given:
        given["plugin"] = checked(flag_table()["plugin"], given["plugin"])
        plugins.load(given["plugin"])
    table = flag_table() | options.FLAGS
    for name, value in given.items():
        if name not in table:
            raise unknown_flag(name, table)
        if name != "halving_rounds" and not functions.names_one(name, value):
            given[name] = checked(table[name], value)
    return given


def _refuse_unimportable(points: list[Point]) -> None:
    """A worker is another process, which knows only what is built in or in a plug-in."""
    for point in points:
        for flag, cls in point.config.resolved.classes.items():
            is_loaded = point.config.extensions.plugin and cls.__module__ != "__main__"
            if not (is_built_in(cls) or is_loaded):
                raise InputError(
                    f"The {flag} {point.config.resolved.selected[flag]!r} is registered in this "
                    "process alone, and a sweep's workers are others. Put it in a file, and name "
                    'that with plugin="FILE.py".'
                )


def _frame(outcomes: Mapping[Point, RunEnding | None]) -> pd.DataFrame:
    varied = list({name: None for point in outcomes for name in point.varied})
    frame = pd.DataFrame([_row(point, outcome, varied) for point, outcome in outcomes.items()])
    last = ["reason", "folder"]
    return frame[[*frame.columns.drop(last), *last]]


def _row(point: Point, outcome: RunEnding | None, varied: list[str]) -> dict[str, Any]:
    folder, settings = point.config.files.results, point.config.flatten()
    row = {
        "run": point.name,
        "method": point.methods[0],
        "status": outcome.status if outcome else "to run",
        **{name: settings.get(name) for name in varied},
    }
    if row["status"] == "done":
        row |= _final_test(folder)
    return row | {"reason": outcome.reason if outcome else "", "folder": str(folder)}


def _final_test(folder: Path) -> dict[str, float]:
    try:
        (finished,), _ = read_runs([folder], keep=lambda column: column.startswith("test/"))
    except InputError:
        return {}  # The reader has said what is wrong with it.
    tested = (name for name in finished.metrics if name.startswith("test/"))
    return {name: finished.metrics[name][-1] for name in tested}


def _observer(is_shown: bool) -> SweepObserver:
    if not is_shown:
        return SweepObserver()
    return _Bar() if is_in_notebook() else _Printer()


class _Bar(SweepObserver):
    def started(self, runs: int, settled: int, rung: int | None) -> None:
        self._bar = Bar(settled, settled + runs)
        self._ended, self._total, self._statuses = settled, settled + runs, Counter[str]()
        self._goal = "" if rung is None else f" to round {rung}"
        self._show()

    def ended(self, outcome: RunEnding) -> None:
        self._ended += 1
        self._statuses[outcome.status] += 1
        self._show()

    def _show(self) -> None:
        odd = (f", {n} {name}" for name in ("diverged", "failed") if (n := self._statuses[name]))
        text = f"{self._ended}/{self._total} runs{self._goal}{''.join(odd)}"
        self._bar.update(self._ended, text, is_milestone=True)
        if self._ended == self._total:
            self._bar.close()


class _Printer(SweepObserver):
    def started(self, runs: int, settled: int, rung: int | None) -> None:
        self._runs, self._ended = runs, 0

    def ended(self, outcome: RunEnding) -> None:
        self._ended += 1
        print(f"{self._ended}/{self._runs}  {outcome.name}  {outcome.status}", flush=True)
