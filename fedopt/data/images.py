"""Images in folders. A client's records are only their numbers, and pixels are read on demand."""

import bisect
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedopt.data import cache, copies
from fedopt.data.clients import FederatedData, GroupedClients
from fedopt.data.formats.image_folder import Album
from fedopt.data.formats.kinds import Kind, damaged, kind_of, not_fetched
from fedopt.data.formats.splits import POOL, Splits
from fedopt.data.labelled import MOST_CLASSES
from fedopt.data.spelling import some_of
from fedopt.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

_log = logging.getLogger(__name__)

LARGEST_KEPT_SIDE = 64
SCALED_SIDE = 32
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_GREY = ("1", "L", "LA")
_QUICK_IMAGES = 2000
_VERSION = 2
"""Raise it whenever the same files would give other facts or pixels."""
_THREADS = 4
_IMAGES_AT_ONCE = 64


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    import PIL.Image

    try:
        with PIL.Image.open(path, formats=_FORMATS) as image:
            yield image
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large. {error}") from error
    except (OSError, SyntaxError, ValueError) as error:
        if kind_of(path) is Kind.LFS_POINTER:
            raise not_fetched(path) from error
        is_unknown = isinstance(error, PIL.UnidentifiedImageError)
        raise damaged(path, "it is no image" if is_unknown else error) from error


def _mode_of(image: "Image") -> str:
    """`L` for grey, `RGB` for colour, and `F` for grey of more than 8 bits."""
    return "F" if image.mode[0] in "IF" else "L" if image.mode in _GREY else "RGB"


def _upright(image: "Image", mode: str) -> "Image":
    """As a viewer shows it: turned as the camera noted, and with white behind it."""
    import PIL.Image
    import PIL.ImageOps

    image = PIL.ImageOps.exif_transpose(image) or image
    if mode != "F" and image.has_transparency_data:
        white = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert(mode)


class Images:
    """A folder's images, numbered from 0."""

    def __init__(self, root: Path, albums: Sequence[Album], side: int | None = None) -> None:
        self._root, self._albums = root, albums
        self._starts = [0, *itertools.accumulate(len(album.files) for album in albums)]
        self._surveyed = cache.made("parsed", ["images", _VERSION, self._stamp()], self._survey)
        self.fingerprint, self.mode, size = json.loads((self._surveyed / "facts.json").read_text())
        if side is not None or size is None or max(size) > LARGEST_KEPT_SIDE:
            size = [side or SCALED_SIDE] * 2
        self.shape = (size[1], size[0], 3 if self.mode == "RGB" else 1)
        """Of what `pixels` gives for one image: height, width and channels."""

    def __len__(self) -> int:
        return self._starts[-1]

    def path(self, number: int) -> Path:
        album = bisect.bisect_right(self._starts, number) - 1
        return self._albums[album].path(self._root, number - self._starts[album])

    def keys(self) -> np.ndarray:
        """A number for each image, which is the same for copies of a file."""
        return np.load(self._surveyed / "keys.npy")

    def original(self, number: int) -> "Image":
        """The image at its own size, in `mode`."""
        with _opened(self.path(number)) as image:
            return _upright(image, self.mode)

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
            _log.info("%s the %s images in %s, once", doing, f"{len(self):,}", self._root)

    def _stamp(self) -> str:
        """Changes whenever a file might have."""
        digest = hashlib.sha256(os.fsencode(self._root.resolve()))
        for album in self._albums:
            folder = self._root.joinpath(*album.folders)
            try:
                statuses = (os.stat(f"{folder}/{name}") for name in album.files)  # noqa: PTH116
                stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
            except OSError as error:
                raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
            digest.update(ascii((album, stamps)).encode())
        return digest.hexdigest()

    def _survey(self, folder: Path) -> None:
        """Takes the fingerprint, and finds a mode that suits all and any size that all share."""
        self._announce("Checking")
        parts = [
            (album.split, album.client, album.label, len(album.files)) for album in self._albums
        ]
        digest = hashlib.sha256(json.dumps(parts).encode())
        sizes, modes, keys = set(), dict[str, Path](), []
        for path in map(self.path, range(len(self))):
            with _opened(path) as image, path.open("rb") as file:
                digest.update(content := hashlib.file_digest(file, "sha256").digest())
                keys.append(copies.key_of(content))
                is_small = max(image.size) <= LARGEST_KEPT_SIDE
                sizes.add(_upright(image, _mode_of(image)).size if is_small else None)
                modes.setdefault(_mode_of(image), path)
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
        with _opened(path := self.path(number)) as image:
            image.draft(None, (2 * max(size),) * 2)  # A JPEG decodes far quicker at a small size.
            fitted = PIL.ImageOps.fit(
                _upright(image, self.mode), size, PIL.Image.Resampling.BICUBIC
            )
        values: np.ndarray = np.asarray(fitted, self._type)
        if not np.isfinite(values).all():
            raise InputError(f"{path} has pixels that are not finite.")
        return values.tobytes()

    @functools.cached_property
    def _scaled(self) -> Path:
        def build(folder: Path) -> None:
            self._announce("Scaling")
            with (folder / "pixels").open("wb") as file, ThreadPoolExecutor(_THREADS) as pool:
                for start in range(0, len(self), _IMAGES_AT_ONCE):
                    numbers = range(start, min(start + _IMAGES_AT_ONCE, len(self)))
                    file.writelines(pool.map(self._scale, numbers))

        return cache.made("parsed", [self.fingerprint, self.shape], build) / "pixels"


@dataclass(frozen=True)
class ImageData(FederatedData):
    """Its records have `y`, and under `image` each example's number in `images`."""

    images: Images = dataclasses.field(kw_only=True, compare=False)


def numbered(path: Path, albums: Sequence[Album]) -> tuple[Splits, list[str], bool]:
    """The splits; the classes, in sorted order; and whether the training images have clients."""
    classes = sorted({album.label for album in albums})
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"{path} has {len(classes):,} classes of images ({some_of(classes, 4)}); there must be "
            f"2 to {MOST_CLASSES:,}, each in a folder of its own."
        )
    ids = sorted({album.client for album in albums})
    sizes = [len(album.files) for album in albums]

    def for_each_image(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
        places = {name: place for place, name in enumerate(among)}
        return np.array([places[name] for name in names], np.int32).repeat(sizes)

    pool = {
        "image": np.arange(sum(sizes), dtype=np.int32),
        "y": for_each_image([album.label for album in albums], classes),
    }
    owners = for_each_image([album.client for album in albums], ids)
    splits: Splits = {
        split: GroupedClients(
            pool, owners, ids, np.repeat([a.split == split for a in albums], sizes)
        )
        for split in sorted({album.split for album in albums})
    }
    counts = ", ".join(f"{clients.sizes().sum():,} {split}" for split, clients in splits.items())
    _log.info("%s: images: %s", path, counts)
    _log.info("  y: %s classes (%s)", f"{len(classes):,}", some_of(classes))
    if has_clients := list(splits.get("train", splits[min(splits)]).ids) != [POOL]:
        _log.info("  clients: %s (%s)", f"{len(ids):,}", some_of(ids, 6))
    return splits, classes, has_clients
