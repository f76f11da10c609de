"""A user's own arrays."""

import dataclasses
import logging
import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fedopt.data import copies, labelled
from fedopt.data.clients import ClientData, FederatedData, Records, join
from fedopt.data.holdout import TEST_FRACTION, with_test_split
from fedopt.data.images import pixels, sets
from fedopt.data.images.pixels import ImageData
from fedopt.data.images.shapes import as_image, has_channels_first, is_image
from fedopt.data.images.tables.choices import Choices
from fedopt.data.io import npz, reading
from fedopt.data.io.splits import UNSPLIT, Splits
from fedopt.data.scaling import Scaling
from fedopt.data.settings import DataSettings
from fedopt.errors import FlagError, InputError
from fedopt.models.base import Model
from fedopt.models.cnn import CNN
from fedopt.models.mlp import MLP
from fedopt.settings import setting
from fedopt.tasks import layouts, pictures
from fedopt.tasks.base import Examples, Preprocessor, Task, registry
from fedopt.tasks.predictors import feature_spec
from fedopt.tasks.predictors.base import Predictor
from fedopt.tasks.predictors.pictures import PicturePredictor
from fedopt.tasks.pretrained import FineTuning, library

_log = logging.getLogger(__name__)

_SMALLEST_CNN_SIDE = 4
_CHUNK_VALUES = 2**20
_scalings: weakref.WeakKeyDictionary[ClientData, dict[str, Scaling | None]] = (
    weakref.WeakKeyDictionary()
)


def _shape(data: FederatedData) -> tuple[int, ...]:
    return data.images.shape if isinstance(data, ImageData) else data.train[0]["x"].shape[1:]


def _dtype(data: FederatedData) -> np.dtype:
    return np.dtype(np.uint8) if isinstance(data, ImageData) else data.train[0]["x"].dtype


def _inputs(data: FederatedData, records: Records) -> Iterator[np.ndarray]:
    """The records' inputs, in pieces. A folder's images are read only now, a few at a time."""
    if not isinstance(data, ImageData):
        yield records["x"]
        return
    numbers, step = records["image"], max(_CHUNK_VALUES // math.prod(data.images.shape), 1)
    for start in range(0, len(numbers), step):
        yield data.images.pixels(numbers[start : start + step])


def _joined(pieces: Iterator[np.ndarray], rows: int, width: int) -> np.ndarray:
    """Like `np.concatenate`, without holding the pieces beside the whole."""
    whole, done = np.empty((rows, width), np.float32), 0
    for piece in pieces:
        if len(piece) == rows:
            return piece
        whole[done : done + len(piece)] = piece
        done += len(piece)
    return whole


def _unscaled(x: np.ndarray) -> np.ndarray:
    floats = x.astype(np.float32)
    return np.nan_to_num(floats, copy=False) if x.dtype.kind == "f" else floats


def _white(data: FederatedData) -> int:
    if isinstance(data, ImageData):
        return 255
    splits = filter(None, (data.train, data.test, data.validation))
    return pictures.white_of(records["x"] for split in splits for records in split)


def _opener(data: FederatedData) -> tuple[str, pictures.Opener]:
    """The feature that holds the images, and what makes Pillow's images of it."""
    if isinstance(data, ImageData):
        return "image", pictures.file_opener(data.images)
    return "x", pictures.array_opener(_shape(data), _white(data))


@registry.register("classification")
@dataclass(frozen=True)
class Classification(FineTuning):
    """Your own images or vectors and their classes: folders, NPZ, IDX, LEAF or TFF's files."""

    model_id: Literal["linear", "mlp", "cnn"] = setting(
        "mlp", "The mlp has two hidden layers of 200; the cnn is that of McMahan et al. (2017)."
    )
    scaling: Literal["auto", "overall", "feature", "none"] = setting(
        "auto", "Standardize all values alike (auto, for images), each feature, or nothing."
    )
    layout: layouts.Layout = setting(
        "auto", "How --model gets an array: auto leaves as stored all that is not plainly an image."
    )
    test_fraction: float | None = setting(
        None, "Share held out for testing where there is no test split; 0.2.", above=0, below=1
    )
    image_size: int | None = setting(
        None,
        "The side to which a folder's images are scaled; 32, unless they are small and alike.",
        at_least=_SMALLEST_CNN_SIDE,
        at_most=256,
    )
    exact_labels: bool = setting(
        False, "Keep apart the labels in arrays that differ only in letter case or spacing."
    )
    split_duplicates: bool = setting(
        False, "Treat copies of an example as separate, so that they may be trained and tested on."
    )
    skip_other_files: bool = setting(
        False, "Pass over a folder's files that tell no split beside `train`, or cannot be read."
    )
    image_column: str | None = setting(None, "A table's column of images, or of their paths.")
    label_column: str | None = setting(None, "That table's classes, unless called like `label`.")
    client_column: str | None = setting(
        None, "That table's clients, unless called like `client`; empty for none."
    )
    split_column: str | None = setting(None, "Each row's split: train, validation or test.")
    header: bool | None = setting(
        None, "False if that table has no header; its columns are then called 1, 2, ..."
    )
    sheet: str | None = setting(None, "The sheet of a workbook; else all that list images.")
    ignore_tables: bool = setting(
        False, "Take the classes from the images' folders, though a table lists the images."
    )

    advice_on_inputs = (
        "--classification_layout=as_stored gives them in the file's shape, and channels_last as "
        "images. Whole numbers stay whole, unless --classification_scaling is overall or feature."
    )

    @property
    def eval_batch_size(self) -> int:  # type: ignore[override]
        return 256 if self.pretrained is None else 16

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        own = ("model_id", "scaling", "image_size") if flags.get("pretrained") else ()
        reason = "--pretrained has its own model and preprocessing. Drop one."
        unused = {f"classification_{name}": reason for name in own}
        if not (flags.get("model") or flags.get("client_model")):
            unused["classification_layout"] = "it is for a network from --model. Drop it."
        return {**super().ignored_flags(flags), **unused}

    def load(self, source: DataSettings) -> FederatedData:
        if source.path is None:
            raise FlagError("data_path", "is required, as --task is classification.")
        if self.pretrained is not None:
            self.snapshot()  # A wrong name shows before the data is read.
        options = sets.Options(
            Choices(*(getattr(self, name) for name in Choices._fields)),
            self.image_size,
            self.ignore_tables,
            self.exact_labels,
            self.split_duplicates,
            self.skip_other_files,
        )
        if found := sets.find(source.path, options):
            return self._load_images(source.path, found, source)
        if self.image_size is not None:
            problem = f"is set, but {source.path} is no folder or table of images."
            raise FlagError("classification_image_size", problem)
        files = reading.files_at(source.path, skips_files=self.skip_other_files)
        if not self.split_duplicates:
            files = npz.without_pools(files, self.skip_other_files)
        raw, has_natural_clients, digest = reading.read_files(source.path, files)
        splits, class_names = labelled.numbered(raw, source.path, self.exact_labels)
        splits = self._with_copies(splits, source, copies.of_arrays)
        keeps_order = {"train", "test"} <= splits.keys() and not has_natural_clients
        splits = self._with_test(splits, source.path, source.partition_seed)
        return FederatedData(
            splits["train"],
            splits["test"],
            splits.get("validation"),
            digest,
            has_natural_clients,
            class_names,
            keeps_order=keeps_order,
        )

    def _load_images(self, path: Path, found: sets.ImageSet, source: DataSettings) -> ImageData:
        files, labels, table = found
        splits, has_natural_clients = pixels.numbered(path, labels)
        height, width, channels = files.shape
        size = f", as {width}×{height}" if self.pretrained is None else ""
        _log.info("  x: %s images%s", "grey" if channels == 1 else "colour", size)

        def groups_of(clients: ClientData) -> np.ndarray:
            return copies.of_keys(files.keys()[join(clients)["image"]])

        splits = self._with_copies(splits, source, groups_of)
        splits = self._with_test(splits, path, source.partition_seed)
        return ImageData(
            splits["train"],
            splits["test"],
            splits.get("validation"),
            files.fingerprint,
            has_natural_clients,
            labels.class_names,
            images=files,
            table=table,
        )

    def _with_copies(
        self, splits: Splits, source: DataSettings, groups_of: Callable[[ClientData], np.ndarray]
    ) -> Splits:
        """Marks the copies among the examples of which some will be held out."""
        name = "train" if "train" in splits else min(splits)
        is_divided = len(splits) == 1 or "test" not in splits or source.validation_fraction
        if self.split_duplicates or not is_divided or not splits[name].sizes().any():
            return splits
        return splits | {name: copies.marked(splits[name], groups_of(splits[name]))}

    def _with_test(self, splits: Splits, path: Path, seed: int) -> Splits:
        flag = "classification_test_fraction"
        if len(splits) > 1 and "train" not in splits:
            raise InputError(f"{path} has {' and '.join(splits)} examples, but none for training.")
        if len(splits) > 1 and "test" in splits:
            if self.test_fraction is not None:
                raise FlagError(flag, f"is set, but {path} has a test split of its own.")
            return splits
        name = "train" if "train" in splits else min(splits)
        if name not in ("train", UNSPLIT):
            _log.warning("It has only %s examples, so most of those are trained on.", name)
        fraction = self.test_fraction or TEST_FRACTION
        _log.info("  test split: %g%% of each client's examples", 100 * fraction)
        train, test = with_test_split(splits[name], fraction, seed, flag)
        return {n: s for n, s in splits.items() if n != name} | {"train": train, "test": test}

    def _keeps_ids(self, data: FederatedData) -> bool:
        is_unscaled = self.layout == "as_stored" and self.scaling in ("auto", "none")
        return is_unscaled and layouts.may_be_ids(_dtype(data))

    def _scaling(self, data: FederatedData) -> Scaling | None:
        if isinstance(data, feature_spec.DummyData):
            return data.scaling
        shape, mode = _shape(data), self.scaling
        if mode == "auto" and self._keeps_ids(data):
            mode = "none"
        elif mode == "auto":
            mode = "overall" if is_image(shape) or self.model_id == "cnn" else "feature"
        fitted = _scalings.setdefault(data.train, {})
        if mode not in fitted:
            _log.info("  scaling: %s", mode)
            columns = 1 if mode == "overall" else math.prod(shape)
            pieces = (x.reshape(-1, columns) for rows in data.train for x in _inputs(data, rows))
            fitted[mode] = None if mode == "none" else Scaling.fitted(pieces)
        return fitted[mode]

    @property
    def fits_to_data(self) -> bool:
        is_ours = type(self).preprocessor is Classification.preprocessor
        return not is_ours or (self.pretrained is None and self.scaling != "none")

    def kept(self, data: FederatedData) -> dict[str, Any]:
        if self.pretrained is not None:
            return feature_spec.of(data) | {"white": _white(data)}
        # A subclass with a preprocessor of its own may have records that cannot be scaled.
        is_scaled = type(self).preprocessor is Classification.preprocessor
        return feature_spec.of(data, self._scaling(data) if is_scaled else None)

    def predictor(self, kept: Mapping[str, Any]) -> Predictor:
        if self.pretrained is None:
            return super().predictor(kept)
        return PicturePredictor(kept, library().image_processor(self.snapshot()))

    def for_own_model(self, data: FederatedData) -> Task:
        shape, layout = _shape(data), self.layout
        if layout == "auto" and (isinstance(data, ImageData) or getattr(data, "were_files", False)):
            layout = "channels_last"
        elif layout == "auto":
            is_plain = layouts.is_plainly_image(shape, _dtype(data))
            layout = "image_or_flat" if is_plain else "as_stored"
        image = as_image(shape)
        fits_cnn = is_image(shape) and image is not None and min(image[:2]) >= _SMALLEST_CNN_SIDE
        is_cnn = layout == "channels_last" or (layout == "image_or_flat" and fits_cnn)
        return dataclasses.replace(self, model_id="cnn" if is_cnn else "linear", layout=layout)

    def _given_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.layout == "as_stored":
            return shape
        if self.layout == "channels_last":
            return layouts.with_channels_last(shape)
        return (as_image(shape) if self.model_id == "cnn" else None) or (math.prod(shape),)

    def preprocessor(self, data: FederatedData) -> Preprocessor:
        if self.pretrained is not None:
            processor = library().image_processor(self.snapshot())
            return pictures.preprocessor(*_opener(data), processor)
        if self._keeps_ids(data):
            return lambda records, rng: (records["x"].astype(np.int64), records["y"])
        scale, shape = self._scaling(data) or _unscaled, _shape(data)
        given = self._given_shape(shape)
        is_found = self.model_id == "cnn" and self.layout != "channels_last"

        def flat(x: np.ndarray) -> np.ndarray:
            return scale(x.reshape(-1, math.prod(shape)))

        def examples(records: Records, rng: np.random.Generator | None) -> Examples:
            x = _joined(map(flat, _inputs(data, records)), len(records["y"]), math.prod(shape))
            if is_found and has_channels_first(shape):
                x = x.reshape(-1, *shape).transpose(0, 2, 3, 1).copy()
            return x.reshape(-1, *given), records["y"]

        return examples

    def model(self, data: FederatedData) -> Model:
        if self.pretrained is not None:
            return library().model(self.snapshot(), self.tuning, "images", data.class_names)
        shape, classes = _shape(data), len(data.class_names)
        if self.layout in ("as_stored", "channels_last"):
            return layouts.LossAlone(classes, self.layout == "channels_last")
        if self.model_id != "cnn":
            hidden = (200, 200) if self.model_id == "mlp" else ()
            return MLP((math.prod(shape), *hidden, classes))
        image = as_image(shape)
        if image is None or min(image[:2]) < _SMALLEST_CNN_SIDE:
            raise FlagError(
                "classification_model_id",
                f"is cnn, but an example has the shape {shape}, which is no image of at least "
                "4×4. Use mlp, or save x as (examples, height, width, channels).",
            )
        return CNN(image, classes)
