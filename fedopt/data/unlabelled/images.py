"""Finds the images that are to be predicted. Their folders need say nothing."""

import logging
from pathlib import Path

from fedopt.data.formats import image_folder
from fedopt.data.formats.archives import extracted
from fedopt.data.formats.image_folder import Album
from fedopt.data.formats.kinds import Kind, kind_of
from fedopt.data.images import Images
from fedopt.data.spelling import some_of
from fedopt.errors import InputError

_log = logging.getLogger(__name__)


def _is_image(name: str) -> bool:
    return name.lower().endswith(image_folder._SUFFIXES)


def find(path: Path) -> tuple[Images, list[str]] | None:
    """One image, or all in a folder or archive, with their names. None for other data."""
    if path.is_file() and (_is_image(path.name) or kind_of(path) is Kind.IMAGE):
        return Images(path.parent, [Album((), [path.name])]), [path.name]
    root = extracted(path) if path.is_file() and kind_of(path) is Kind.ARCHIVE else path
    if not root.is_dir():
        return None
    try:
        folders = list(image_folder._walk(root))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    albums = [folder._replace(files=list(filter(_is_image, folder.files))) for folder in folders]
    names = ["/".join((*folder.folders, name)) for folder in folders for name in folder.files]
    images = list(filter(_is_image, names))
    if not images:
        return None
    if len(images) > image_folder.MOST_IMAGES:
        raise InputError(f"{path} holds over {image_folder.MOST_IMAGES:,} images, the limit.")
    if others := [name for name in names if not _is_image(name)]:
        _log.warning("Not used, as they are no images (%d): %s.", len(others), some_of(others, 4))
    return Images(root, [album for album in albums if album.files]), images


def fit(images: Images, mode: str, height: int, width: int) -> None:
    """Makes `images.pixels` give them as a model was trained on them."""
    if (images.mode == "F") != (mode == "F"):
        has, had = ("more than 8", "8") if images.mode == "F" else ("8", "more")
        raise InputError(
            f"{images.path(0)} has {has} bits in a pixel, but the images that were trained on had "
            f"{had}, so their values are on different scales."
        )
    if images.mode == "RGB" and mode == "L":
        _log.warning("The model was trained on grey images, so these are read as grey.")
    images.mode, images.shape = mode, (height, width, 3 if mode == "RGB" else 1)
