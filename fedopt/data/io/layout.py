"""What the names of a folder's files say: which are for training, and whose they are."""

import collections
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePath

from fedopt.data.io.finding import COMPRESSED, Found
from fedopt.data.io.splits import POOL, UNSPLIT, is_split, less_split
from fedopt.data.spelling import some_of
from fedopt.errors import InputError

HELD_OUT = ("test", "validation")
_SHARD = re.compile(r"^part-|^part\.\d|\d-of-\d")


def names_of(files: Sequence[Found]) -> str:
    return some_of(["/".join(file.name) for file in files], 6)


def passed_over(files: Sequence[Found]) -> str:
    return f"Not used, since their names tell no split: {names_of(files)}."


def without_a_split(loose: Sequence[Found], named: Sequence[Found]) -> str:
    return (
        f"{names_of(loose)} holds examples, but its name tells no split, unlike {names_of(named)}. "
        "Put train, validation or test in its name."
    )


def is_shard(file: Found) -> bool:
    """Whether it is named as Spark, Dask or Hugging Face name the pieces of one table."""
    return any(map(_SHARD.search, file.name))


def with_splits(origin: Path, files: Sequence[Found]) -> tuple[list[Found], list[Found]]:
    """The files to use, and those to pass over.

    Beside held-out files alone, those whose names tell no split are the ones to train on.
    """
    named = [file for file in files if file.split != UNSPLIT]
    loose = [file for file in files if file.split == UNSPLIT]
    if not named or not loose:
        return list(files), []
    if any(file.split == "train" for file in named):
        return named, loose
    # A folder off to the side, such as LEAF's all_data, may hold the held-out examples too.
    above = {file.name[:depth] for file in named for depth in range(len(file.name))}
    if aside := [file for file in loose if file.name[:-1] not in above]:
        raise InputError(
            f"{origin} holds the held-out {names_of(named)}, but nothing with `train` in its name. "
            f"If {names_of(aside)} is to be trained on, name it or its folder so."
        )
    return [file._replace(split="train", is_assumed=True) for file in loose] + named, []


def stem_of(name: str) -> str:
    """A file's name without its endings."""
    path = PurePath(name)
    stem = PurePath(path.stem).stem if path.suffix.lower() in COMPRESSED else path.stem
    # The 7 of `site.7` is no ending.
    return name if path.suffix[1:].isdigit() else stem


def _steps(file: Found) -> list[str]:
    """The folders, the file and any sheet, less those that only name a split or a piece."""
    steps = (stem_of(step) if step.startswith(file.path.name) else step for step in file.name)
    return [step for step in steps if not is_split(step) and not _SHARD.search(step)]


def _paths_without_splits(files: Sequence[Found]) -> list[list[str]]:
    paths = [_steps(file) for file in files]
    splits_with = collections.defaultdict(set)
    for file, steps in zip(files, paths, strict=True):
        for step in steps:
            splits_with[step].add(file.split)
    # `test_site` is a client's own name if train/ has it too.
    return [
        [step if len(splits_with[step]) > 1 else less_split(step, file.split) for step in steps]
        for file, steps in zip(files, paths, strict=True)
    ]


def clients_of(origin: Path, files: Sequence[Found]) -> list[str]:
    """Each file's client: its path, less its split and what all paths for training share."""
    paths = _paths_without_splits(files)
    training = [place for place, file in enumerate(files) if file.split not in HELD_OUT]
    training = training or list(range(len(files)))
    shared = set.intersection(*(set(enumerate(paths[place])) for place in training))
    ids = [
        "/".join(step for level, step in enumerate(steps) if step and (level, step) not in shared)
        for steps in paths
    ]
    ids = [unicodedata.normalize("NFC", client) or POOL for client in ids]
    trained = {ids[place] for place in training}
    if len(trained) == 1:
        return [POOL] * len(files)
    if any(file.is_assumed for file in files):
        _refuse_unclear(origin, files, ids, trained)
    return ids


def _refuse_unclear(
    origin: Path, files: Sequence[Found], ids: list[str], trained: set[str]
) -> None:
    for file, client in zip(files, ids, strict=True):
        if client not in trained and client != POOL and not any(map(is_split, file.name)):
            raise InputError(
                f"In {origin}, {names_of([file])} could be one more client, or be for "
                f"{file.split}. Rename it, or move it into a folder called {file.split}."
            )
