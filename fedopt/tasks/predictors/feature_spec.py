"""The form of a task's records, without a single one of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedopt import rng
from fedopt.data.clients import FederatedData, InMemoryClients
from fedopt.data.copies import COPY_GROUP
from fedopt.data.holdout import TIME
from fedopt.data.images.pixels import ImageData
from fedopt.data.scaling import Scaling
from fedopt.tasks.conversion import first_records

_ROWS = 4


@dataclass(frozen=True)
class DummyData(FederatedData):
    """Made-up records of the training data's form. Images are arrays `x`, wherever they lay."""

    scaling: Scaling | None = None
    """As it was fitted to the real ones."""
    were_files: bool = False
    """Whether the real ones were images in files."""


def _form(values: Any) -> dict[str, Any]:
    if not isinstance(values, np.ndarray):
        return {"shape": [], "type": "other"}
    form: dict[str, Any] = {"shape": list(values.shape[1:])}
    if values.dtype.kind in "biu":
        form["is_binary"] = bool(values.min(initial=0) >= 0 and values.max(initial=0) <= 1)
    if values.dtype.kind in "biuf":
        return form | {"type": values.dtype.name}
    first = next(values.flat, None)
    kind = "bytes" if isinstance(first, bytes) else "str" if isinstance(first, str) else "other"
    return form | {"type": kind}


def of(data: FederatedData, scaling: Scaling | None = None) -> dict[str, Any]:
    """Each feature's shape and type, the names of classes and inputs, and the scaling of `x`."""
    features = {name: _form(values) for name, values in (first_records(data.train) or {}).items()}
    for mark in (COPY_GROUP, TIME):  # They only decide the splits.
        features.pop(mark, None)
    if isinstance(data, ImageData):
        features.pop("image", None)
        kind = "float32" if data.images.mode == "F" else "uint8"
        features["x"] = {"shape": list(data.images.shape), "type": kind}
    return {
        "class_names": list(map(str, data.class_names)),
        "input_names": list(map(str, data.input_names)),
        "features": features,
        "image_mode": data.images.mode if isinstance(data, ImageData) else None,
        "image_table": data.table._asdict() if isinstance(data, ImageData) and data.table else None,
        "scaling": scaling and scaling.to_json(),
    }


def made_up(form: Mapping[str, Any], rows: int) -> np.ndarray:
    """Values that suit any feature of this form: fractions, 0 for a class or an id, a word."""
    shape = (rows, *form["shape"])
    if form["type"] in ("bytes", "str", "other"):
        return np.full(shape, b"a" if form["type"] == "bytes" else "a", object)
    if form["type"].startswith("float"):
        return rng.generator(0, "stand-in").random(shape).astype(form["type"])
    if form["type"] == "uint8" and len(form["shape"]) > 1:
        return rng.generator(0, "stand-in").integers(256, size=shape, dtype=np.uint8)
    return np.zeros(shape, form["type"])


def stand_in(outline: Mapping[str, Any]) -> DummyData:
    records = {name: made_up(form, _ROWS) for name, form in outline["features"].items()}
    clients = InMemoryClients({"stand-in": records})
    return DummyData(
        clients,
        clients,
        class_names=outline["class_names"],
        input_names=outline["input_names"],
        scaling=outline["scaling"] and Scaling.from_json(outline["scaling"]),
        were_files=outline["image_mode"] is not None,
    )
