"""A run, read back from its files."""

import functools
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedopt.errors import InputError
from fedopt.records import checkpoints, client_log, integrity
from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest
from fedopt.records.tables import from_text, read_csv

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)

_RUN_AGAIN = "`fedopt run --resume` with the run's folder writes it anew from the checkpoint."


def _read_table(path: Path) -> "pd.DataFrame":
    try:
        # A client may be called NA.
        table = read_csv(path, dtype={"client_id": str}, keep_default_na=False)
        for name in table.select_dtypes(exclude="number"):
            cells = table[name]
            table[name] = cells.map(
                from_text if name == "client_id" else lambda c: float(c or "nan")
            )
        return table
    except ValueError as error:
        raise InputError(f"{path} is not as the run wrote it ({error}). {_RUN_AGAIN}") from error


class StoredResult:
    """The part of `fedopt.Result` that needs nothing but the files."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self._files = RunFiles.holding(self.folder)
        self._manifest = manifest = Manifest.read(self._files.manifest)
        self.name: str = manifest.settings["experiment_name"]
        self.status = manifest.status
        self.reason = manifest.reason
        self.round_num = manifest.round_num
        self.best_round = manifest.best_round
        """With `keep_best`, the round whose model was tested and is kept."""
        self.hparams: dict[str, Any] = manifest.settings

    def __repr__(self) -> str:
        return f"<Result {self.name}: {self.status} at round {self.round_num}>"

    def __fspath__(self) -> str:
        """So it can stand for its folder, as in `initial_weights=result`."""
        return str(self.folder)

    @functools.cached_property
    def metrics(self) -> "pd.DataFrame":
        """One row for each round."""
        path, run = self._files.metrics, self._manifest
        if not path.exists():
            raise InputError(f"{path} is missing. {_RUN_AGAIN}")
        if integrity.is_altered(path, run) and integrity.is_cut(path, run):
            raise InputError(f"{path} is cut short. {_RUN_AGAIN}")
        return _read_table(path)

    @functools.cached_property
    def client_metrics(self) -> "pd.DataFrame":
        """The final model on each test client."""
        if not self._files.client_metrics.exists():
            raise InputError(f"{self.name} has no client metrics: it is {self.status}.")
        if integrity.is_altered(self._files.client_metrics, self._manifest):
            _log.warning(
                "%s is not as the run wrote it. %s", self._files.client_metrics, _RUN_AGAIN
            )
        return _read_table(self._files.client_metrics)

    @functools.cached_property
    def client_rounds(self) -> "pd.DataFrame":
        """With `log_clients`: a row for each client's turn."""
        if not (path := self.folder / client_log.FILE).exists():
            raise InputError(f"{self.name} has no {path.name}. Run it with log_clients=True.")
        return _read_table(path)

    @functools.cached_property
    def params(self) -> dict[str, np.ndarray]:
        """The model's weights by name; for a diverged run, the last sound ones."""
        last = self._manifest.result_round
        with checkpoints.newest((self._files, self._manifest), at_most=last) as checkpoint:
            if checkpoint is None or (self.status == "done" and checkpoint.round_num != last):
                folder, wanted = self._files.checkpoints, min(last, self.round_num)
                raise InputError(f"{folder} has no sound checkpoint of round {wanted}.")
            return checkpoint.weights()
