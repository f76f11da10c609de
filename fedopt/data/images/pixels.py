"""Images of one size and mode. A client's records are only their numbers; pixels are read later."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fedopt.data import cache, copies
from fedopt.data.clients import FederatedData, GroupedClients
from fedopt.data.images import decoding
from fedopt.data.images.files import ImageFiles
from fedopt.data.images.tables.choices import Choices
from fedopt.data.io.kinds import damaged
from fedopt.data.io.splits import POOL, Splits
from fedopt.data.spelling import some_of
from fedopt.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

_log = logging.getLogger(__name__)

LARGEST_KEPT_SIDE = 64
SCALED_SIDE = 32
_QUICK_IMAGES = 2000
_VERSION = 3
"""Raise it whenever the same files would give other facts or pixels."""
_THREADS = 4
_IMAGES_AT_ONCE = 64


class Images:
    """Images, numbered from 0."""

    def __init__(self, files: ImageFiles, side: int | None = None) -> None:
        self._files = files
        self._surveyed = cache.made("parsed", ["images", _VERSION, self._stamp()], self._survey)
        self.fingerprint, self.mode, size = json.loads((self._surveyed / "facts.json").read_text())
        if side is not None or size is None or max(size) > LARGEST_KEPT_SIDE:
            size = [side or SCALED_SIDE] * 2
        self.shape = (size[1], size[0], 3 if self.mode == "RGB" else 1)
        """Of what `pixels` gives for one image: height, width and channels."""

    def __len__(self) -> int:
        return len(self._files)

    def path(self, number: int) -> Path:
        return self._files.path(number)

    def _opened(self, number: int) -> contextlib.AbstractContextManager["Image"]:
        return decoding.opened(self.path(number), self._files.content(number))

    def keys(self) -> np.ndarray:
        """A number for each image, which is the same for copies of a file."""
        return np.load(self._surveyed / "keys.npy")

    def original(self, number: int) -> "Image":
        """The image at its own size, in `mode`."""
        with self._opened(number) as image:
            return decoding.upright(image, self.mode)

    def pixels(self, numbers: np.ndarray) -> np.ndarray:
        """The images at one size. A photograph is decoded once, and then read from the cache."""
        x = np.empty((len(numbers), *self.shape), self._type)
        # Unlike a memory map's, these reads do not stay resident.
        with self._scaled.open("rb", buffering=0) as file:
            for image, number in zip(x, numbers.tolist(), strict=True):
                file.seek(number * image.nbytes)
                if file.readinto(image.data) != image.nbytes:
                    raise damaged(self._scaled, "it ends early")
        return x

    @property
    def _type(self) -> type:
        return np.float32 if self.mode == "F" else np.uint8

    def _announce(self, doing: str) -> None:
        if len(self) > _QUICK_IMAGES:
            _log.info("%s the %s images in %s, once", doing, f"{len(self):,}", self._files.origin)

    def _stamp(self) -> str:
        """Changes whenever a file might have."""
        digest = hashlib.sha256(json.dumps(self._files.labelling).encode())
        for stamp in self._files.stamps():
            digest.update(ascii(stamp).encode())
        return digest.hexdigest()

    def _survey(self, folder: Path) -> None:
        """Takes the fingerprint, and finds a mode that suits all and any size that all share."""
        self._announce("Checking")
        digest = hashlib.sha256(json.dumps(self._files.labelling).encode())
        sizes, modes, keys = set(), dict[str, Path](), []
        for number in range(len(self)):
            path, content = self.path(number), self._files.content(number)
            digest.update(own := hashlib.sha256(content).digest())
            keys.append(copies.key_of(own))
            with decoding.opened(path, content) as image:
                decoding.check_whole(path, image)
                mode, is_small = decoding.mode_of(image), max(image.size) <= LARGEST_KEPT_SIDE
                sizes.add(decoding.upright(image, mode).size if is_small else None)
                modes.setdefault(mode, path)
        if "F" in modes and len(modes) > 1:
            raise InputError(
                f"{modes.pop('F')} has more than 8 bits in a pixel, and {modes.popitem()[1]} has "
                "not, so their values are on different scales. Save all alike."
            )
        facts = [digest.hexdigest(), max(modes), sizes.pop() if len(sizes) == 1 else None]
        np.save(folder / "keys.npy", np.array(keys, np.uint64))
        (folder / "facts.json").write_text(json.dumps(facts))

    def _scale(self, number: int) -> bytes:
        import PIL.Image
        import PIL.ImageOps

        size = self.shape[1], self.shape[0]
        with self._opened(number) as image:
            image.draft(None, (2 * max(size),) * 2)  # A JPEG decodes far quicker at a small size.
            fitted = PIL.ImageOps.fit(
                decoding.upright(image, self.mode), size, PIL.Image.Resampling.BICUBIC
            )
        values: np.ndarray = np.asarray(fitted, self._type)
        if not np.isfinite(values).all():
            raise InputError(f"{self.path(number)} has pixels that are not finite.")
        return values.tobytes()

    @functools.cached_property
    def _scaled(self) -> Path:
        def build(folder: Path) -> None:
            self._announce("Scaling")
            with (folder / "pixels").open("wb") as file, ThreadPoolExecutor(_THREADS) as pool:
                for start in range(0, len(self), _IMAGES_AT_ONCE):
                    numbers = range(start, min(start + _IMAGES_AT_ONCE, len(self)))
                    file.writelines(pool.map(self._scale, numbers))

        return cache.made("parsed", [_VERSION, self.fingerprint, self.shape], build) / "pixels"


@dataclass(frozen=True)
class ImageData(FederatedData):
    """Its records have `y`, and under `image` each example's number in `images`."""

    images: Images = dataclasses.field(kw_only=True, compare=False)
    table: Choices | None = dataclasses.field(default=None, kw_only=True)
    """How the images' table was read, if they have one."""


class Labels(NamedTuple):
    """What is told of each image."""

    y: np.ndarray
    class_names: list[str]
    owners: np.ndarray
    """Its place in `client_ids`."""
    client_ids: list[str]
    splits: np.ndarray
    """Its split's name."""


def numbered(path: Path, labels: Labels) -> tuple[Splits, bool]:
    """The splits, and whether the training images have clients."""
    classes, ids = labels.class_names, labels.client_ids
    pool = {"image": np.arange(len(labels.y), dtype=np.int32), "y": labels.y.astype(np.int32)}
    splits: Splits = {
        split: GroupedClients(pool, labels.owners, ids, labels.splits == split)
        for split in sorted(set(labels.splits.tolist()))
    }
    counts = ", ".join(f"{clients.sizes().sum():,} {split}" for split, clients in splits.items())
    _log.info("%s: images: %s", path, counts)
    _log.info("  y: %s classes (%s)", f"{len(classes):,}", some_of(classes))
    if has_clients := list(splits.get("train", splits[min(splits)]).ids) != [POOL]:
        _log.info("  clients: %s (%s)", f"{len(ids):,}", some_of(ids, 6))
    return splits, has_clients
