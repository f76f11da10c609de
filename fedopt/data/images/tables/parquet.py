"""Images inside a Parquet file: as bytes, or as Hugging Face's pairs of `bytes` and `path`."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fedopt.data import cache, fingerprint
from fedopt.data.images.files import Embedded
from fedopt.data.io.archives import check_room
from fedopt.data.io.kinds import damaged
from fedopt.data.tables import typed
from fedopt.data.tables.columns import Table

_ROWS_AT_ONCE = 64


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _schema(path: Path) -> pa.Schema:
    try:
        return pq.read_schema(path)
    except (pa.ArrowException, OSError) as error:
        raise damaged(path, str(error).strip()) from error


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face stores a class as its number, and the names beside the table."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {
            column: list(map(str, feature["names"]))
            for column, feature in features.items()
            if "names" in feature and pa.types.is_integer(schema.field(column).type)
        }
    except (KeyError, TypeError, ValueError):
        return {}


def _named(numbers: pa.ChunkedArray, names: list[str]) -> pa.ChunkedArray:
    """-1 is Hugging Face's mark for no label. Two classes of one name keep their numbers."""
    spelt = dict(enumerate(names)) if len(set(names)) == len(names) else {}
    texts = ["" if n in (None, -1) else spelt.get(n, str(n)) for n in numbers.to_pylist()]
    return pa.chunked_array([texts], pa.large_string())


def without_images(path: Path) -> tuple[Table, list[str]]:
    """The table, whose columns of bytes are left empty; and their names."""
    schema = _schema(path)
    unread = [field.name for field in schema if _holds_bytes(field.type)]
    table, classes = typed.parquet(path, unread), _class_names(schema)
    for name in classes.keys() & set(table.names):
        table = table.with_column(name, _named(table.cells[table.names.index(name)], classes[name]))
    declared = [*table.declared_categorical, *classes]
    return dataclasses.replace(table, declared_categorical=declared), unread


def _cells(path: Path, column: str) -> Iterator[tuple[bytes | None, str | None]]:
    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[column], use_threads=False):
                for cell in batch.column(0).to_pylist():
                    is_pair = isinstance(cell, dict)
                    yield (cell["bytes"], cell.get("path")) if is_pair else (cell, None)
    except (pa.ArrowException, OSError) as error:
        raise damaged(path, str(error).strip()) from error


def unpacked(path: Path, column: str) -> tuple[list[str], dict[str, Embedded]]:
    """Each row's image as a digest, or as a path where it has no bytes; and the digests' images."""

    def build(folder: Path) -> None:
        index = []
        with (folder / "images").open("wb") as file:
            for content, name in _cells(path, column):
                if content:
                    check_room(folder, len(content))
                    index.append((hashlib.sha256(content).hexdigest(), file.tell(), len(content)))
                    file.write(content)
                else:
                    index.append((name or "", 0, 0))
        (folder / "index.json").write_text(json.dumps(index))

    folder = cache.made("unpacked", [fingerprint.of_file(path), "images", column], build)
    index, file = json.loads((folder / "index.json").read_text()), folder / "images"
    images = {
        text: Embedded(str(path), row, file, start, size)
        for row, (text, start, size) in enumerate(index, 1)
        if size
    }
    return [text for text, _, _ in index], images
