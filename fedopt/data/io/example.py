"""Decodes serialized `tf.train.Example`s, a client's at a time, without TensorFlow."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedopt.data.clients import Records

_TYPES = {"texts": object, "floats": np.float32, "integers": np.int64}
_MESSAGES = {
    "Texts": [("values", "TYPE_BYTES")],
    "Floats": [("values", "TYPE_FLOAT")],
    "Integers": [("values", "TYPE_INT64")],
    "Feature": [(kind, kind.title()) for kind in _TYPES],
    "Entry": [("name", "TYPE_STRING"), ("feature", "Feature")],
    "Features": [("values", "Entry")],
    "Example": [("features", "Features")],
}
"""Each message's fields, numbered from 1 as in TensorFlow's example.proto."""


@functools.cache
def _example_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="example.proto")
    for message, fields in _MESSAGES.items():
        add = file.message_type.add(name=message).field.add
        for number, (name, kind) in enumerate(fields, 1):
            label = "LABEL_REPEATED" if name == "values" else "LABEL_OPTIONAL"
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": kind}
            add(name=name, number=number, label=label, **typed)
    return message_factory.GetMessages([file])["Example"]


def decode(examples: Sequence[bytes]) -> Records:
    """One array for each feature: of shape (n,) for single values, else (n, values).

    Raises `ValueError` for what is no Example.
    """
    from google.protobuf.message import DecodeError

    features: dict[tuple[str, str], list[Any]] = {}
    try:
        for example in map(_example_class().FromString, examples):
            for entry in example.features.values:
                ((field, listed),) = entry.feature.ListFields()
                features.setdefault((entry.name, field.name), []).append(listed.values)
    except DecodeError as error:
        raise ValueError(str(error)) from error
    if not features or any(len(rows) != len(examples) for rows in features.values()):
        raise ValueError("the examples do not all have the same features")
    records = {}
    for (name, kind), rows in sorted(features.items()):
        if len(counts := set(map(len, rows))) > 1:
            raise ValueError(f"{name!r} has from {min(counts)} to {max(counts)} values an example")
        values = np.array([row[:] for row in rows], _TYPES[kind])
        records[name] = values[:, 0] if counts == {1} else values
    return records
