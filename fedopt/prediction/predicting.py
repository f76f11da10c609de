"""`fedopt predict`, as a function."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedopt.data.spelling import some_of
from fedopt.errors import FlagError, InputError
from fedopt.models.base import Arrays
from fedopt.prediction import destination, personal
from fedopt.prediction.stored import StoredRun
from fedopt.prediction.trained import TrainedModel
from fedopt.records.tables import as_text
from fedopt.tasks.predictors.base import Columns, Inputs, Source, number_columns

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)

MOST_CELLS = 200_000_000

Group = tuple[TrainedModel, Arrays, np.ndarray]
"""A model, weights that take the place of its shared ones, and the rows that get them."""


def predict(
    run: str | os.PathLike[str],
    data: Any,
    *,
    client: object = None,
    keep_columns: str | Sequence[str] = (),
    **changes: Any,
) -> "pd.DataFrame":
    """Applies a run's final model to new data, which needs no labels.

    Args:
        run: The run's folder, such as `runs/results/NAME`.
        data: A path, a DataFrame, an array, a list of texts or a dict of arrays.
        client: After a personal method, the client whose model predicts every row. Without it,
            each row gets the model of the client that it names.
        keep_columns: Columns of the table, such as an id, to copy into the result as text.
        **changes: `training_data`, `model`, `pretrained` and `plugin` say where those files are
            now; `backend` and `devices`, where to compute; `max_new_tokens`, how much to generate.
            A task or another component that the run was given as an object is given again here.

    Returns:
        A row for each of the data's, in order: `prediction`, and for classes `probability/<class>`.
        A DataFrame's index is kept.
    """
    return _predicted(StoredRun(run, changes), _source(data), client, keep_columns)


def predict_to_file(
    run: str | os.PathLike[str],
    data_path: str,
    out: str,
    *,
    client: object = None,
    keep_columns: str | Sequence[str] = (),
    overwrite: bool = False,
    **changes: Any,
) -> int:
    """Like `predict`, but writes a CSV file. Returns the number of rows."""
    stored, source = StoredRun(run, changes), _source(data_path)
    if Path(out).suffix.lower() != ".csv":
        raise FlagError("out", f"must end in .csv, not be {out!r}.")
    if (target := Path(out).expanduser()).exists() and _is_among(target, source):
        raise FlagError("out", f"names {out}, which is the data itself. Name another file.")
    path = destination.checked(out, stored, overwrite)
    table = _predicted(stored, source, client, keep_columns)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(as_text)
    with destination.drafting(path) as draft:
        table.to_csv(draft, index=False, lineterminator="\n", errors="backslashreplace")
    return len(table)


def _is_among(file: Path, data: Path) -> bool:
    return data.samefile(file) or file.resolve().is_relative_to(data.resolve())


def _source(data: Any) -> Source:
    if not isinstance(data, str | os.PathLike):
        return data
    if not os.fspath(data) or not Path(data).expanduser().exists():
        raise FlagError("data_path", f"names {os.fspath(data)!r}, which does not exist.")
    return Path(data).expanduser()


def _predicted(
    run: StoredRun, source: Source, client: object, keep: str | Sequence[str]
) -> "pd.DataFrame":
    import pandas as pd

    chosen, model = personal.check_client(run, client), TrainedModel(run)
    inputs = model.predictor.read(source, model.encode)
    copied = _copied(inputs, [keep] if isinstance(keep, str) else keep)
    columns = _columns(model, inputs, _groups(run, model, inputs, chosen))
    if taken := copied.keys() & {*inputs.origins, *columns}:
        raise FlagError("keep_columns", f"has {min(taken)!r}, as the predictions do. Rename it.")
    index = source.index if isinstance(source, pd.DataFrame | pd.Series) else None
    return pd.DataFrame({**inputs.origins, **copied, **columns}, index=index)


def _columns(model: TrainedModel, inputs: Inputs, groups: Iterator[Group]) -> Columns:
    from tqdm.auto import tqdm

    columns: Columns = {}
    size, is_slow = model.config.eval_batch_size, model.config.task.generates
    with tqdm(
        total=inputs.count, unit="row", leave=False, disable=None if is_slow else True
    ) as bar:
        for network, own, rows in groups:
            apply = network.function(own)
            for start in range(0, len(rows), size):
                places = rows[start : start + size]
                outputs = apply(inputs.rows(places))
                is_one = isinstance(outputs.values, np.ndarray)
                batch = (
                    model.predictor.columns(outputs) if is_one else number_columns(outputs.values)
                )
                columns = columns or _room_for(batch, inputs.count)
                for name, values in batch.items():
                    columns[name][places] = values
                bar.update(len(places))
    return columns


def _copied(inputs: Inputs, names: Sequence[str]) -> dict[str, Sequence[str]]:
    if inputs.column is not None:
        return {name: inputs.column(name) for name in names}
    if names:
        raise FlagError("keep_columns", "is for the tables of --task=tabular and --task=text.")
    return {}


def _room_for(batch: Columns, rows: int) -> Columns:
    if rows * len(batch) > MOST_CELLS:
        raise InputError(
            f"{rows:,} rows of {len(batch):,} columns are over the limit of {MOST_CELLS:,} cells. "
            "Predict the data in parts."
        )
    # Texts of a fixed width would cut a later batch's longer ones.
    kinds = {n: object if v.dtype.kind in "SU" else v.dtype for n, v in batch.items()}
    return {name: np.empty(rows, kind) for name, kind in kinds.items()}


def _groups(
    run: StoredRun, model: TrainedModel, inputs: Inputs, client: str | None
) -> Iterator[Group]:
    if not run.is_personal or (client is None and inputs.clients is None):
        personal.use_shared_model(run, _how_to_name_clients(run))
        yield model, {}, np.arange(inputs.count)
        return
    clients = personal.Clients(run, model)
    if client is not None:
        clients.require(client)
    rows = _rows_by_client([client] * inputs.count if client else inputs.clients or ())
    if strangers := sorted(rows.keys() - set(clients.ids)):
        theirs = np.concatenate([rows.pop(stranger) for stranger in strangers])
        _tell_of_strangers(run, strangers, len(theirs))
        yield model, {}, theirs
    for group in sorted(set(map(clients.architecture, rows))):
        ids = [client for client in rows if clients.architecture(client) == group]
        network = TrainedModel(run, group) if group else model
        for name, own in zip(ids, clients.weights(ids), strict=True):
            yield network, own, rows[name]


def _how_to_name_clients(run: StoredRun) -> str:
    flag, other = f"{run.settings['task']}_client_column", ""
    if column := run.settings.get(flag):
        other = f", or give the data the column {column!r}"
    elif flag in run.settings and run.settings.get("partition") == "natural":
        other = ", or give a folder of tables, one for each of several clients"
    return f"Name a client with --client{other}."


def _rows_by_client(owners: Sequence[str]) -> dict[str, np.ndarray]:
    rows: dict[str, list[int]] = {}
    for row, owner in enumerate(owners):
        rows.setdefault(owner, []).append(row)
    return {owner: np.array(places) for owner, places in rows.items()}


def _tell_of_strangers(run: StoredRun, strangers: list[str], rows: int) -> None:
    found = f"{run.name} has no model for {some_of(list(map(repr, strangers)), 4)}"
    if not personal.has_shared_model(run):
        raise InputError(
            f"{found}, and no shared model. Leave out those rows ({rows:,}), or set --client."
        )
    _log.warning("%s. Those rows (%s) get the shared model.", found, f"{rows:,}")
