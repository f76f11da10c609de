"""Which split a file, array or table belongs to, going by its name."""

import re
from typing import NamedTuple, TypeAlias

from fedopt.data.clients import ClientData

UNSPLIT = "unsplit"
POOL = "all"
"""The id of the one client that holds examples which belong to none."""

Splits: TypeAlias = dict[str, ClientData]
"""Clients under `train`, `test`, `validation` or `UNSPLIT`."""


class Contents(NamedTuple):
    splits: Splits
    has_natural_clients: bool = True
    fingerprint: str = ""


_SPELLINGS = {
    "train": "(my)?train(ing|set|data)?",
    "test": "(my)?test(ing|set|data)?|t10k",
    "validation": "val|valid|validation|dev|held_?out",
}
_PATTERNS = {
    split: re.compile(f"(?<![a-z])({spelling})(?![a-z])") for split, spelling in _SPELLINGS.items()
}


def split_of(*names: str) -> str:
    """The split that the first telling name mentions."""
    for name in names:
        mentioned = [split for split, pattern in _PATTERNS.items() if pattern.search(name.lower())]
        if len(mentioned) == 1:
            return mentioned[0]
    return UNSPLIT


def is_split(name: str) -> bool:
    """Whether the name is a split's and nothing more."""
    return any(pattern.fullmatch(name.lower()) for pattern in _PATTERNS.values())


def less_split(name: str, split: str) -> str:
    """The name without its mention of this split: `north` for `north_train`."""
    if split == UNSPLIT:
        return name
    mention = rf"(?i)[-_. ]*{_PATTERNS[split].pattern}"
    return re.sub(mention, "", name).lstrip("-_. ")


def without_split(name: str) -> str:
    """The other letters of a name, in lower case."""
    name = name.lower()
    for pattern in _PATTERNS.values():
        name = pattern.sub("", name)
    return re.sub("[^a-z]", "", name)
