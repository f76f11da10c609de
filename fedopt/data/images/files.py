"""Where images' bytes lie: in folders, or wherever a table says."""

import bisect
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedopt.data.images.folders import ImageFolder
from fedopt.errors import InputError


def _stamps(paths: Iterable[str]) -> list[tuple[int, int, int]]:
    try:
        return [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


class ImageFiles(ABC):
    """Encoded images, numbered from 0."""

    origin: Path
    labelling: object
    """Each image's split, client and class, as JSON can hold them. Part of the fingerprint."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def path(self, number: int) -> Path:
        """What messages call the image."""

    @abstractmethod
    def stamps(self) -> Iterator[object]:
        """Values that change whenever an image might have."""

    def content(self, number: int) -> bytes:
        try:
            return self.path(number).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {self.path(number)}: {error.strerror}.") from error


class InFolders(ImageFiles):
    def __init__(self, root: Path, folders: Sequence[ImageFolder]) -> None:
        self.origin, self._folders = root, folders
        self.labelling = [(one.split, one.client, one.label, len(one.files)) for one in folders]
        self._starts = [0, *itertools.accumulate(len(folder.files) for folder in folders)]

    def __len__(self) -> int:
        return self._starts[-1]

    def path(self, number: int) -> Path:
        place = bisect.bisect_right(self._starts, number) - 1
        return self._folders[place].path(self.origin, number - self._starts[place])

    def stamps(self) -> Iterator[object]:
        yield self.origin.resolve()
        for folder in self._folders:
            path = self.origin.joinpath(*folder.folders)
            yield folder, _stamps(f"{path}/{name}" for name in folder.files)


class Embedded(NamedTuple):
    """An image that a table holds, as a piece of a file in the cache."""

    table: str
    row: int
    file: Path
    start: int
    size: int


class Listed(ImageFiles):
    """A table's images, each a file's path or the table's own bytes."""

    def __init__(
        self, origin: Path, images: Sequence[str | Embedded], labelling: object = None
    ) -> None:
        self.origin, self._images, self.labelling = origin, images, labelling

    def __len__(self) -> int:
        return len(self._images)

    def path(self, number: int) -> Path:
        image = self._images[number]
        return Path(image if isinstance(image, str) else f"{image.table}, row {image.row}")

    def stamps(self) -> Iterator[object]:
        yield self.origin.resolve()
        for image in self._images:
            yield (image, _stamps([image])) if isinstance(image, str) else image

    def content(self, number: int) -> bytes:
        if isinstance(image := self._images[number], str):
            return super().content(number)
        with image.file.open("rb") as file:
            file.seek(image.start)
            return file.read(image.size)
