"""A run, read back from its files."""

import functools
import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import fedopt  # Its higher layers are loaded only when a method asks for them.
from fedopt.errors import InputError
from fedopt.records import checkpoints, integrity
from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest
from fedopt.records.tables import from_text

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)

_RUN_AGAIN = "`fedopt run --resume` with the run's folder writes it anew from the checkpoint."


def _number(cell: str) -> float:
    return int(cell) if cell.isdigit() else float(cell or "nan")


def _read_table(path: Path) -> "pd.DataFrame":
    """Python reads the numbers, since pandas' own parser can miss their last digit."""
    import pandas as pd

    try:
        # Without na_filter, a client named NA or null keeps its name.
        table = pd.read_csv(path, dtype=str, na_filter=False)
        readers = {name: from_text if name == "client_id" else _number for name in table}
        return pd.DataFrame({name: list(map(readers[name], table[name])) for name in table})
    except ValueError as error:
        raise InputError(f"{path} is not as the run wrote it ({error}). {_RUN_AGAIN}") from error


class Result:
    """A run, read back from its files.

    Args:
        folder: Where its results are, such as `runs/results/NAME`.
        objects: The model's function and the components that it was given from Python, by flag.
            No file holds those, and `predict` and `export` need them.
    """

    def __init__(
        self, folder: str | os.PathLike[str], objects: Mapping[str, Any] | None = None
    ) -> None:
        self.folder, self.objects = Path(folder).absolute(), dict(objects or {})
        self._files = RunFiles.holding(self.folder)
        self._manifest = manifest = Manifest.read(self._files.manifest)
        self.name: str = manifest.settings["experiment_name"]
        self.status = manifest.status
        self.reason = manifest.reason
        self.round_num = manifest.round_num
        self.hparams: dict[str, Any] = manifest.settings

    def __repr__(self) -> str:
        return f"<Result {self.name}: {self.status} at round {self.round_num}>"

    def _repr_html_(self) -> str:
        return fedopt.analysis.result_html(self)

    def __fspath__(self) -> str:
        """So it can stand for its folder, as in `initial_weights=result`."""
        return str(self.folder)

    def __getstate__(self) -> dict[str, Any]:
        # A lambda cannot pass to another process.
        return vars(self) | {"objects": {}}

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
    def params(self) -> dict[str, np.ndarray]:
        """The model's weights by name; for a diverged run, the last sound ones."""
        last = self.round_num if self.status == "done" else math.inf
        with checkpoints.newest((self._files, self._manifest), at_most=last) as checkpoint:
            if checkpoint is None or (
                self.status == "done" and checkpoint.round_num != self.round_num
            ):
                folder = self._files.checkpoints
                raise InputError(f"{folder} has no sound checkpoint of round {self.round_num}.")
            return checkpoint.weights()

    def predict(self, data: Any, *, client: object = None, **changes: Any) -> "pd.DataFrame":
        """The final model's predictions, as `fedopt predict` gives them.

        Args:
            data: A path, a DataFrame, an array, a list of texts or a dict of arrays.
            client: After a personal method, the client whose model predicts every row.
            **changes: As in `fedopt.prediction.predict`.

        Returns:
            A row for each of the data's, with a DataFrame's own index: `prediction`, and for
            classes `probability/<class>`.
        """
        predict = fedopt.prediction.predict
        return predict(self.folder, data, client=client, **self.objects | changes)

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        client: object = None,
        overwrite: bool = False,
        **changes: Any,
    ) -> Path:
        """Saves the final model, as `fedopt export` does. See `fedopt.prediction.export`."""
        export, given = fedopt.prediction.export, self.objects | changes
        return export(self.folder, out, client=client, overwrite=overwrite, **given)
