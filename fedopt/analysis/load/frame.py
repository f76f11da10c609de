"""Many runs as one DataFrame."""

import logging
import os
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fedopt.analysis.compare.methods import methods_of
from fedopt.analysis.load import versions
from fedopt.analysis.load.headings import Hints
from fedopt.analysis.load.reading import read_runs
from fedopt.analysis.render.words import one_line
from fedopt.errors import InputError, did_you_mean

_log = logging.getLogger(__name__)

_ALWAYS = ("run", "method", "status", "round_num")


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
