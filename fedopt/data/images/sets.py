"""Labelled images, whose classes and clients are told by their folders or by a table."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fedopt.data import fingerprint
from fedopt.data.images import folders
from fedopt.data.images.files import InFolders, Listed
from fedopt.data.images.folders import ImageFolder
from fedopt.data.images.pixels import Images, Labels
from fedopt.data.images.tables import finding
from fedopt.data.images.tables.choices import IMAGE, TASK, Choices, group_alike
from fedopt.data.io import pooled
from fedopt.data.io.splits import POOL, UNSPLIT
from fedopt.data.labelled import MOST_CLASSES
from fedopt.data.spelling import some_of
from fedopt.data.tables.reading import report
from fedopt.errors import FlagError, InputError

if TYPE_CHECKING:
    from fedopt.data.images.tables.reading import Listing

_log = logging.getLogger(__name__)


class Options(NamedTuple):
    """The task's flags."""

    choices: Choices
    side: int | None
    ignores_tables: bool
    exact_labels: bool
    splits_copies: bool
    skips_files: bool


class ImageSet(NamedTuple):
    images: Images
    labels: Labels
    choices: Choices | None = None
    """How their table was read, if they have one."""


def _labels_of(image_folders: list[ImageFolder]) -> Labels:
    sizes = [len(folder.files) for folder in image_folders]
    classes, y = np.unique([folder.label for folder in image_folders], return_inverse=True)
    ids, owners = np.unique([folder.client for folder in image_folders], return_inverse=True)
    splits = np.array([folder.split for folder in image_folders], object).repeat(sizes)
    return Labels(y.repeat(sizes), classes.tolist(), owners.repeat(sizes), ids.tolist(), splits)


def _without_pools(
    image_folders: list[ImageFolder], images: Images, skips_files: bool
) -> list[ImageFolder]:
    """Less a folder such as all/, which has the clients' images over again."""
    keys: dict[tuple[str, str], list[np.ndarray]] = {}
    ends = np.cumsum([len(folder.files) for folder in image_folders])
    for folder, own in zip(image_folders, np.split(images.keys(), ends[:-1]), strict=True):
        keys.setdefault((folder.client, folder.split), []).append(own)
    examples = [pooled.Examples(*name, np.concatenate(own)) for name, own in keys.items()]
    pools = pooled.left_out(examples, TASK, skips_files)
    for warning in pools.values():
        _log.warning("%s", warning)
    unused = {examples[place][:2] for place in pools}
    return [folder for folder in image_folders if (folder.client, folder.split) not in unused]


def _of_folders(path: Path, scan: folders.Scan, options: Options) -> ImageSet:
    image_folders = folders.in_classes(scan, options.skips_files)
    classes = sorted({folder.label for folder in image_folders})
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"{path} has {len(classes):,} classes of images ({some_of(classes, 4)}); there must be "
            f"2 to {MOST_CLASSES:,}, each in a folder of its own."
        )
    images = Images(InFolders(scan.root, image_folders), options.side)
    if not options.splits_copies:
        kept = _without_pools(image_folders, images, options.skips_files)
        if len(kept) < len(image_folders):
            image_folders, images = kept, Images(InFolders(scan.root, kept), options.side)
    return ImageSet(images, _labels_of(image_folders))


def _listing(root: Path, options: Options) -> "Listing | None":
    choices = options.choices
    found, others = finding.candidates(root, is_asked=choices.first_flag is not None)
    if not found:
        return None
    from fedopt.data.images.tables import opening, reading

    layout = choices.layout()._replace(
        task=TASK, skips_files=options.skips_files, splits_copies=options.splits_copies
    )
    tables = opening.tables_in(found, others, layout)
    return reading.read(root, tables, choices, layout, options.exact_labels) if tables else None


def _says_the_same(listing: "Listing", root: Path, image_folders: list[ImageFolder]) -> bool:
    """Whether the table only repeats all or some of what the folders tell."""
    files = InFolders(root, image_folders)
    numbers = {os.path.normpath(files.path(number)): number for number in range(len(files))}
    order = [numbers.get(str(image), -1) for image in listing.images]
    if sorted(order) != list(range(len(files))):
        return False
    told, laid = listing.labels, _labels_of(image_folders)
    return (
        group_alike(told.y, laid.y[order])
        and (told.client_ids == [POOL] or group_alike(told.owners, laid.owners[order]))
        and (told.splits[0] == UNSPLIT or bool((told.splits == laid.splits[order]).all()))
    )


def _of_table(path: Path, listing: "Listing", scan: folders.Scan, side: int | None) -> ImageSet:
    report(path, listing.account, listing.warnings)
    paths = (one.path(scan.root, n) for one in scan.image_folders for n in range(len(one.files)))
    if unlisted := sorted(set(map(os.path.normpath, paths)) - set(listing.images)):
        names = some_of([os.path.relpath(name, scan.root) for name in unlisted[:5]], 4)
        _log.warning("Not used, as no table labels them (%d): %s.", len(unlisted), names)
    labelling = [part.tolist() if isinstance(part, np.ndarray) else part for part in listing.labels]
    files = Listed(scan.root, listing.images, fingerprint.of_value(labelling))
    return ImageSet(Images(files, side), listing.labels, listing.choices)


def find(path: Path, options: Options) -> ImageSet | None:
    """None if the path holds other data, or none."""
    flag = options.choices.first_flag
    if flag and options.ignores_tables:
        raise FlagError(flag, f"is set, and so is --{TASK}_ignore_tables. Drop one.")
    if (scan := folders.scanned(path, yields_to_arrays=not flag)) is None:
        return None
    by_folders = [] if flag else folders.if_in_classes(scan)
    try:
        listing = None if options.ignores_tables else _listing(scan.root, options)
    except InputError as error:
        if not by_folders:
            raise
        classes = some_of(sorted({folder.label for folder in by_folders}), 4)
        raise InputError(
            f"{error} Or, if the folders are the classes ({classes}), add --{TASK}_ignore_tables."
        ) from error
    if listing and not (by_folders and _says_the_same(listing, scan.root, by_folders)):
        return _of_table(path, listing, scan, options.side)
    if flag:
        problem = f"is set, but {path} has no table with a column of images or of their paths."
        raise FlagError(flag, f"{problem} If it has one, name that with --{IMAGE}.")
    return _of_folders(path, scan, options) if scan.image_folders else None
