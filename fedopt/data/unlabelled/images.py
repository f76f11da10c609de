"""Finds the images that are to be predicted. Their folders and tables need tell no class."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fedopt.data.images.files import InFolders, Listed
from fedopt.data.images.folders import MOST_IMAGES, ImageFolder, is_image, unpacked, walk
from fedopt.data.images.pixels import Images
from fedopt.data.images.tables import finding
from fedopt.data.images.tables.choices import Choices
from fedopt.data.io.finding import alone
from fedopt.data.io.kinds import Kind, kind_of
from fedopt.data.spelling import some_of
from fedopt.data.tables.rows import Layout
from fedopt.data.unlabelled import tables
from fedopt.errors import InputError

_log = logging.getLogger(__name__)


class UnlabelledImages(NamedTuple):
    images: Images
    origins: dict[str, Sequence[str]]
    """Columns that say where each came from."""
    clients: Sequence[str] | None = None
    column: Callable[[str], Sequence[str]] | None = None
    """The cells of another column, if they came in a table."""


def _in_folder(path: Path, root: Path) -> UnlabelledImages | None:
    folders = list(walk(root))
    names = ["/".join((*folder.folders, name)) for folder in folders for name in folder.files]
    images = list(filter(is_image, names))
    if not images:
        return None
    if len(images) > MOST_IMAGES:
        raise InputError(f"{path} holds over {MOST_IMAGES:,} images, the limit.")
    if others := [name for name in names if not is_image(name)]:
        _log.warning("Not used, as they are no images (%d): %s.", len(others), some_of(others, 4))
    kept = (folder._replace(files=list(filter(is_image, folder.files))) for folder in folders)
    files = InFolders(root, [folder for folder in kept if folder.files])
    return UnlabelledImages(Images(files), {"file": images})


def _in_tables(root: Path, run: Choices) -> UnlabelledImages | None:
    found, others = finding.candidates(root, is_asked=False)
    if not found:
        return None
    from fedopt.data.images.tables import opening
    from fedopt.data.tables.files import Part

    usual, is_text = run.image_column or "", all(file.kind is Kind.TEXT for file in found)
    layout = Layout({}, header=run.header if is_text else None)
    if (
        is_text
        and root.is_file()
        and (lone := tables.lone_column(root, Layout({}, inputs=(usual,))))
    ):
        opened = [opening.ImageTable(Part(alone(root), lone), usual)]
    elif not (opened := opening.tables_in(found, others, layout, usual)):
        return None
    # A table is often named alone, and lists images in a folder beside it.
    parts, embedded = opening.located(root if root.is_dir() else root.parent, opened)
    cells = [cell for part in parts for cell in part.table.texts(opened[0].column).to_pylist()]
    images = [embedded.get(cell, cell) for cell in cells]
    each = [tables.of_table(p.table, Layout({}, run.client_column or None)) for p in parts]
    origins: dict[str, Sequence[str]] = {}
    if not embedded:
        origins["file"] = cells
    elif len(parts) > 1:
        origins["file"] = [str(p.table.path) for p in parts for _ in range(len(p.table))]
    clients = [client for one in each for client in one.clients or ()]
    return UnlabelledImages(
        Images(Listed(root, images)),
        origins,
        clients if len(clients) == len(images) else None,
        lambda name: [cell for one in each for cell in one.column_to_keep(name)],
    )


def find(path: Path, table: Choices | None = None) -> UnlabelledImages | None:
    """One image, or all in a folder or archive. None for other data.

    With `table`, which says how the run read its own, those of tables too.
    """
    if path.is_file() and (is_image(path.name) or kind_of(path) is Kind.IMAGE):
        files = InFolders(path.parent, [ImageFolder((), [path.name])])
        return UnlabelledImages(Images(files), {"file": [path.name]})
    root = unpacked(path)
    if root.is_dir() and (found := _in_folder(path, root)):
        return found
    return None if table is None else _in_tables(root, table)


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
