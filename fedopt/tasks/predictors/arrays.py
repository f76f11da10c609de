"""Predictions for a task whose records are plain arrays, images or texts."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.backend import Tree
from fedopt.data.clients import FederatedData, Records, count, take
from fedopt.data.images.tables.choices import Choices
from fedopt.data.io import npz
from fedopt.data.io.kinds import Kind, head_of, kind_of
from fedopt.data.tables import reading
from fedopt.data.tables.rows import Layout
from fedopt.data.unlabelled import arrays, tables
from fedopt.data.unlabelled import images as image_files
from fedopt.data.unlabelled.arrays import Unlabelled
from fedopt.data.unlabelled.images import UnlabelledImages
from fedopt.errors import InputError
from fedopt.tasks.predictors import feature_spec
from fedopt.tasks.predictors.base import (
    Columns,
    Encoder,
    Inputs,
    Outputs,
    Predictor,
    Source,
    number_columns,
)

_TEXTS = ("bytes", "str")
_LARGEST = 1e30


def _is_table(source: Source) -> bool:
    if not isinstance(source, Path):
        return hasattr(source, "columns")
    if source.is_dir() or (kind := kind_of(source)) not in reading.KINDS:
        return False
    is_leaf = any(key in head_of(source) for key in (b'"users"', b'"user_data"', b'"num_samples"'))
    return not (kind is Kind.JSON and is_leaf)


def _sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


class ArrayPredictor(Predictor):
    """Reads the features that `kept` describes, and makes up the labels.

    Args:
        kept: As `Task.kept` gives it by default.
        inputs: The features that new data must have.
    """

    def __init__(self, kept: Mapping[str, Any], inputs: Sequence[str]) -> None:
        super().__init__(kept)
        self.features: dict[str, Any] = {name: kept["features"][name] for name in inputs}

    def stand_in(self) -> FederatedData:
        return feature_spec.stand_in(self.kept)

    def read(self, source: Source, encode: Encoder) -> Inputs:
        if odd := [name for name, form in self.features.items() if form["type"] == "other"]:
            raise InputError(
                f"The task's `{odd[0]}` is no array of numbers or texts, so no file can be read "
                "as such. Give the task a method `predictor`."
            )
        if found := self.images_in(source):
            return self._of_images(found, encode)
        where = source if isinstance(source, Path) else f"The {type(source).__name__}"
        if _is_table(source):
            given, clients, origins = self._of_table(source)
        else:
            given, clients, origins = arrays.read(source, self.features, where)
        records = {name: self.checked(name, values, where) for name, values in given.items()}

        def rows(places: np.ndarray) -> Tree:
            return encode(self._completed(take(records, places)))

        return Inputs(count(records), rows, clients, origins)

    def labels(self, source: Source, inputs: Inputs) -> Sequence[str] | None:
        if self.images_in(source) or _is_table(source):
            return None
        values = arrays.read(source, [*self.features, "y"], source).records["y"]
        if values.size != inputs.count:
            return None
        return [npz.as_id(value) for value in values.ravel().tolist()]

    def _completed(self, records: Records) -> Records:
        absent = {name: form for name, form in self.kept["features"].items() if name not in records}
        return records | {
            n: feature_spec.made_up(form, count(records)) for n, form in absent.items()
        }

    def checked(self, name: str, values: np.ndarray, where: object) -> np.ndarray:
        """A feature of new data, in the shape and type that it had in training."""
        shape, kind = tuple(self.features[name]["shape"]), self.features[name]["type"]
        found = values.shape[1:]
        is_flat = len(_sides(found)) <= 1 or len(_sides(shape)) <= 1
        if math.prod(found) != math.prod(shape) or not (is_flat or _sides(found) == _sides(shape)):
            raise InputError(
                f"{where} has examples of shape {found} in `{name}`, but the model was trained on "
                f"{shape}. The first axis must count the examples."
            )
        values = values.reshape(-1, *shape)
        if (kind in _TEXTS) == (values.dtype.kind in "biuf"):
            wanted = "texts" if kind in _TEXTS else "numbers"
            raise InputError(f"{where} must hold {wanted} in `{name}`, not {values.dtype}.")
        return _as_texts(values, kind) if kind in _TEXTS else self._as_numbers(values, kind, where)

    def _as_numbers(self, values: np.ndarray, kind: str, where: object) -> np.ndarray:
        if values.dtype.kind == "f":
            is_odd = abs(values) > min(_LARGEST, float(np.finfo(values.dtype).max))
            # A scaling puts the mean in place of what is missing.
            is_odd |= np.isnan(values) & (not self.kept["scaling"])
            if is_odd.any():
                example = np.argwhere(is_odd)[0][0]
                raise InputError(
                    f"{where} has the input {values[is_odd][0]}, in example {example}."
                )
        if kind == "uint8" and values.max() <= 1 and (values % 1 > 0).any():
            raise InputError(
                f"{where} has fractions up to 1, but the model was trained on whole numbers up to "
                "255. Give them unscaled."
            )
        if self.kept["scaling"]:
            return values
        with np.errstate(invalid="ignore"):
            typed = values.astype(kind, copy=False)
        if typed.dtype.kind != "f" and (typed != values).any():
            odd = values[typed != values][0]
            raise InputError(f"{where} has the input {odd:g}, but the model takes {kind}.")
        return typed

    def _of_table(self, source: Source) -> Unlabelled:
        """A column for each feature; or, for one of several numbers, a column for each of those."""
        from fedopt.data.tables.numbers import ColumnProfile, NumberReader

        is_wide = self.features.keys() == {"x"} and bool(self.features["x"]["shape"])
        names = self.kept["input_names"] if is_wide else list(self.features)
        header = None if names else True
        layout = Layout({}, client="client_id", inputs=tuple(names), header=header)
        if is_wide and not names and isinstance(source, Path):
            raise InputError(
                f"{source} is a table, but the model was trained on arrays, which have no names "
                "to match its columns by. Save the inputs with numpy.save."
            )
        new = tables.read(source, layout)
        table = new.table

        def numbers(name: str) -> np.ndarray:
            profile = ColumnProfile(table.column(table.input_name(name)))
            return NumberReader(table, {name: profile}, None, table.typed).values(profile, "")

        if is_wide:
            unnamed = [name for name in table.named_columns() if name != "client_id"]
            records = {"x": np.stack(list(map(numbers, names or unnamed)), 1)}
        else:
            are_texts = {name: form["type"] in _TEXTS for name, form in self.features.items()}
            records = {
                n: new.texts(n) if is_text else numbers(n) for n, is_text in are_texts.items()
            }
        return Unlabelled(records, new.clients, new.origins)

    def image_mode(self) -> str | None:
        """How image files become inputs, if they can: as `Images.mode`."""
        if self.kept["image_mode"] or self.features.keys() != {"x"}:
            return self.kept["image_mode"]
        form = self.features["x"]
        if form["type"] != "uint8" or len(form["shape"]) < 2:
            return None
        return {(): "L", (1,): "L", (3,): "RGB"}.get(tuple(form["shape"][2:]))

    def from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.reshape(-1, *self.features["x"]["shape"])

    def images_in(self, source: Source) -> UnlabelledImages | None:
        if not isinstance(source, Path):
            return None
        # For a model of anything else, a column of files' names may be just texts.
        table = Choices(**(self.kept.get("image_table") or {})) if self.image_mode() else None
        return image_files.find(source, table)

    def _of_images(self, found: UnlabelledImages, encode: Encoder) -> Inputs:
        images = found.images
        if (mode := self.image_mode()) is None:
            raise InputError(
                f"The model was trained on arrays whose scale as pixels is not known, so it cannot "
                f"be given {images.path(0)}. Save the images as those were, with numpy.save."
            )
        image_files.fit(images, mode, *self.features["x"]["shape"][:2])

        def rows(places: np.ndarray) -> Tree:
            return encode(self._completed({"x": self.from_pixels(images.pixels(places))}))

        return Inputs(len(images), rows, found.clients, found.origins, found.column)

    def columns(self, outputs: Outputs) -> Columns:
        """Classes, if each record has one. Otherwise the outputs, as they are."""
        values = outputs.values.reshape(len(outputs.values), -1).T
        # With one output, whole numbers other than 0 and 1 were the targets of a regression.
        is_binary = self.kept["features"].get("y", {}).get("is_binary", True)
        is_declared = outputs.are_logits is not None
        if outputs.has_whole_targets and (len(values) > 1 or (is_binary and is_declared)):
            return super().columns(outputs)
        return number_columns(outputs.values)


def _as_texts(values: np.ndarray, kind: str) -> np.ndarray:
    texts = [t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in values.flat]
    typed = [text.encode(errors="replace") for text in texts] if kind == "bytes" else texts
    return np.array(typed, object).reshape(values.shape)
