"""Finds the rows that the server has for itself."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedopt import nest
from fedopt.data.clients import Examples, FederatedData, InMemoryClients, Records
from fedopt.data.spelling import some_of, word_of
from fedopt.errors import FlagError
from fedopt.experiment.storage import preprocessing
from fedopt.flags.config import Config
from fedopt.rounds.loader import ClientLoader
from fedopt.rounds.messages import JobData
from fedopt.rounds.rows import size_of

_MOST_BYTES = 2**30


def loader_of(
    config: Config, data: FederatedData, clients: ClientLoader, sample: JobData
) -> ClientLoader | None:
    """One whose only client is the server, and takes the average client's steps."""
    if config.server_rows is None:
        return None
    loader = dataclasses.replace(
        clients, max_records=None, poison=None, gives_data=True, is_private=False, purpose="server "
    )
    if (path := config.data.server_path) is not None:
        x, y = _read(config, data, clients, sample, path)
        records, flag = {"x": x, "y": y}, "server_data_path"
        loader = dataclasses.replace(loader, preprocess=_as_they_are, is_plain=True)
    else:
        # A stored run's clients are rebuilt without the server's rows, so any will do.
        records, flag = data.server or clients.clients[int(sample.client)], "server_examples"
    server = InMemoryClients({"server": records})
    if size_of(rows := loader.preprocess(server[0], None)) > _MOST_BYTES:
        raise FlagError(flag, "gives the server over 1 GiB of rows, which is the limit.")
    batch_size = min(clients.batch_size, len(rows[1]))
    loader = dataclasses.replace(loader, clients=server, batch_size=batch_size)
    if not config.algorithm.takes_local_steps:
        return loader
    sizes, counts = np.unique(clients.clients.sizes(), return_counts=True)
    steps = np.average(list(map(clients.steps_for, sizes.tolist())), weights=counts * (sizes > 0))
    return dataclasses.replace(loader, steps=max(round(steps), 1))


def _as_they_are(records: Records, rng: np.random.Generator | None) -> Examples:
    parts = {name[2:]: values for name, values in records.items() if name.startswith("x/")}
    return parts or records["x"], records["y"]


def _read(
    config: Config, data: FederatedData, clients: ClientLoader, sample: JobData, path: Path
) -> Examples:
    """Scaled and encoded as the clients' rows are. Unused labels are zeros."""
    task = preprocessing.task_of(config, data)
    predictor = task.predictor(task.kept(data))
    predictor.learn(data)
    inputs = predictor.read(path, lambda records: clients.preprocess(records, None)[0])
    x = inputs.rows(np.arange(inputs.count))
    if _form(x) != _form(sample.x):
        raise _unreadable("cannot be read as this task's training rows are")
    if config.server_rows == "unlabelled":
        return x, np.zeros((inputs.count, *sample.y.shape[1:]), sample.y.dtype)
    try:
        labels = predictor.labels(path, inputs) if clients.classes else None
    except FlagError as error:
        raise FlagError("server_data_path", f"needs labels, but {error.problem}") from None
    if labels is None:
        raise _unreadable("needs labels, which can be read only as classes of a table or of arrays")
    names = data.class_names or list(map(str, range(clients.classes)))
    return x, _classes(labels, names).astype(sample.y.dtype).reshape(-1, *sample.y.shape[1:])


def _form(x: np.ndarray) -> object:
    return nest.map_leaves(lambda part: repr((part.shape[1:], part.dtype)), x)


def _unreadable(problem: str) -> FlagError:
    return FlagError("server_data_path", f"{problem}. Use --server_examples.")


def _classes(labels: Sequence[str], names: Sequence[str]) -> np.ndarray:
    def key(text: str) -> str:
        return word_of(text).removesuffix(".0")

    loosely, exactly = ({spell(n): i for i, n in enumerate(names)} for spell in (key, str))
    found = {text: exactly.get(text, loosely.get(key(text))) for text in set(labels)}
    if unknown := sorted(text for text, number in found.items() if number is None):
        raise FlagError(
            "server_data_path",
            f"has the label {unknown[0]!r}, but the clients' classes are {some_of(list(names))}.",
        )
    return np.array([found[text] for text in labels])
