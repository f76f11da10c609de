"""Turns a DataFrame or a dict of weights into a file in the cache, named after its contents.

A run then treats it like any file: workers can read it, and the same contents resume the same run.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fedopt.data import cache
from fedopt.errors import InputError
from fedopt.records import frozen
from fedopt.records.atomic import save_npz
from fedopt.records.weights import named_arrays


def table_file(frame: Any) -> Path:
    from fedopt.data.tables import typed

    if hasattr(frame, "to_pandas") or isinstance(frame, Mapping):
        return _hub_files(frame)
    content = typed.as_parquet(frame)
    name = "DataFrame.parquet"

    def write(folder: Path) -> None:
        (folder / name).write_bytes(content)

    return cache.made("given", hashlib.sha256(content).hexdigest(), write) / name


def _hub_files(given: Any) -> Path:
    """A Hugging Face `Dataset` as a file, or a `DatasetDict` as a folder of its splits."""
    from fedopt.data.tables import typed

    def content(dataset: Any) -> bytes:
        if not hasattr(dataset, "features"):
            raise InputError(
                f"data= takes a DataFrame or a Dataset, not a {type(dataset).__name__}."
            )
        frame = dataset.to_pandas()
        for name, feature in dataset.features.items():
            if classes := getattr(feature, "names", None):  # -1 stands for no label.
                frame[name] = frame[name].map(dict(enumerate(classes))).astype("category")
        return typed.as_parquet(frame)

    parts = given if isinstance(given, Mapping) else {"Dataset": given}
    if odd := [name for name in parts if not str(name).isidentifier()]:
        raise InputError(f"data= has the split {odd[0]!r}. Call it train, validation or test.")
    files = {f"{name}.parquet": content(part) for name, part in parts.items()}

    def write(folder: Path) -> None:
        (folder / "tables").mkdir()
        for name, table in files.items():
            (folder / "tables" / name).write_bytes(table)

    digests = {name: hashlib.sha256(table).hexdigest() for name, table in files.items()}
    folder = cache.made("given", digests, write) / "tables"
    return folder if isinstance(given, Mapping) else folder / "Dataset.parquet"


def _weights_file(given: Mapping[str, Any]) -> Path:
    arrays = named_arrays(given)
    name = "weights.npz"

    def write(folder: Path) -> None:
        save_npz(folder / name, arrays)

    return cache.made("given", frozen.fingerprint(arrays), write) / name


@contextlib.contextmanager
def as_flags(data: Any, flags: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The flags, with paths in place of `data` and of a dict of `initial_weights`."""
    given = dict(flags)
    if isinstance(given.get("initial_weights"), Mapping):
        given["initial_weights"] = str(_weights_file(given["initial_weights"]))
    if data is None:
        yield given
        return
    if given.get("data_path") is not None:
        raise InputError("data= takes the place of data_path=. Drop one.")
    if isinstance(data, str | Path):
        raise InputError("data= takes a DataFrame. For a file, use data_path=.")
    path = str(table_file(data))
    try:
        yield given | {"data_path": path}
    except InputError as error:
        message = str(error).replace("--data_path", "data=").replace(path, "the DataFrame")
        if message == str(error):
            raise
        raise InputError(message) from None
