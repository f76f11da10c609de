"""Results from Python: `fedopt report` as a function, and many runs as one DataFrame."""

import logging
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fedopt.analysis.compare import differences
from fedopt.analysis.compare.contents import ReportContents
from fedopt.analysis.compare.methods import methods_of
from fedopt.analysis.load import versions
from fedopt.analysis.load.headings import Hints
from fedopt.analysis.load.reading import read_runs
from fedopt.analysis.options import ReportSettings
from fedopt.analysis.render import markup, page
from fedopt.analysis.render.files import write_report
from fedopt.analysis.render.words import one_line
from fedopt.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_log = logging.getLogger(__name__)

_ALWAYS = ("run", "method", "status", "round_num")


class Report:
    """What `report` returns. A notebook shows its main tables and plots, and `print` the tables.

    Attributes:
        summary: A row for each scenario and method, as in `summary.csv`.
        comparison: A row for each cell, as in `comparison.csv`. None without `compare`.
        differences: Each method's difference from the best, as in `differences.csv`.
        figures: The matplotlib figures, by the names of their files less the ending.
        warnings: What a reader should know before trusting the tables.
        folder: Where the files were written, or None.
    """

    def __init__(self, contents: ReportContents, folder: Path | None) -> None:
        self._contents, self.folder = contents, folder
        self.summary = pd.DataFrame(contents.summary_records())
        self.comparison = None
        if contents.comparisons:
            self.comparison = pd.DataFrame(contents.comparison_records())
        self.differences = pd.DataFrame(contents.difference_records(), columns=differences.COLUMNS)
        self.figures: dict[str, Figure] = {
            name: plot.figure for name, plot in contents.plots.items() if plot.figure
        }
        self.warnings = contents.skipped + contents.warnings

    def __repr__(self) -> str:
        return markup.as_plain_text(self._contents.main_tables)

    def _repr_html_(self) -> str:
        return page.as_notebook_html(self._contents)


def report(
    *folders: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = "report",
    **flags: Any,
) -> Report:
    """Compares the methods in some runs, as `fedopt report` does.

    Args:
        *folders: Folders that are searched for runs, single files, or `Result`s.
        out: The folder for the tables, plots and page. With None, nothing is written.
        **flags: Flags of `fedopt report`. `methods` may be a list, `rename` a dict from old names
            to new ones, and `target` a number or a dict by task.

    Raises:
        InputError: For a bad argument, or a run that cannot be read. Nothing is written then.

    Example:
        >>> found = fedopt.analysis.report("runs", compare="partition_dirichlet_alpha")
        >>> found.comparison.pivot(index="method", columns="partition_dirichlet_alpha")["mean"]
        >>> found.figures["comparison"].savefig("figure_2.pdf")
    """
    given = {name: _as_flag(name, value) for name, value in flags.items() if value is not None}
    asked = ReportSettings.from_flags({"out": out, **given})
    contents = write_report(folders, asked, keep_figures=True)
    for warning in contents.warnings:
        _log.warning("%s", one_line(warning))
    return Report(contents, None if asked.out is None else Path(asked.out).expanduser())


def _as_flag(name: str, value: Any) -> Any:
    if name in ("rename", "target") and isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    return str(value) if name == "target" and isinstance(value, numbers.Real) else value


def load_runs(
    *folders: str | os.PathLike[str],
    columns: Iterable[str] | None = None,
    round_column: str | None = None,
    skip_damaged: bool = False,
) -> pd.DataFrame:
    """One row for each round of each run under the folders, with the run's settings beside it.

    `run`, `method`, `status` and `round_num` come first. `columns` names the only metrics and
    settings to keep. A run whose code has a newer version is skipped with a warning, and is in
    `attrs["skipped"]`. So is a damaged one with `skip_damaged`, without which it is refused.
    `round_column` is for another tool's files.
    """
    wanted = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    runs, skipped = read_runs(
        folders,
        lambda name: wanted is None or name in wanted,
        hints=Hints(round_column),
        skip_damaged=skip_damaged,
    )
    outdated = versions.outdated(runs)
    for sentence in versions.sentences(outdated):
        _log.warning("%s", one_line(sentence))
    skipped |= {run.name: reason for run, reason in outdated.items()}
    runs = [run for run in runs if run not in outdated]
    about = pd.DataFrame(
        {name: _cell(value) for name, value in run.settings.items()}
        | {"run": run.name, "method": methods_of(run)[0], "status": run.status}
        for run in runs
    )
    measured = list(dict.fromkeys(name for run in runs for name in run.columns))
    known = list(dict.fromkeys([*_ALWAYS, *measured, *about.columns]))
    for name in wanted or ():
        if name not in known:
            raise InputError(f"No run has a column {name!r}.{did_you_mean(name, known)}")
    owners = np.repeat(np.arange(len(runs)), [len(run.rounds) for run in runs])

    def column(name: str) -> np.ndarray | pd.Categorical:
        if name == "round_num":
            return np.concatenate([run.rounds for run in runs])
        if name in measured:
            return np.concatenate([run.values(name) for run in runs])
        values = about[name].to_numpy()
        return pd.Categorical(values)[owners] if values.dtype == object else values[owners]

    names = known if wanted is None else dict.fromkeys([*_ALWAYS, *wanted])
    frame = pd.DataFrame({name: column(name) for name in names}, copy=False)
    frame.attrs["skipped"] = skipped
    return frame


def _cell(value: object) -> object:
    return (",".join(map(str, value)) or None) if isinstance(value, list) else value
