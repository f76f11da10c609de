"""Tells which texts are spellings of one word."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

_SPACING = re.compile(r"(?<!\d) | (?!\d)")
_MOST_NAMED_WORDS = 5


def _plain(text: str) -> str:
    """In letters of ordinary width, without invisible marks, and with single spaces."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKC", text)
        text = "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")
    return " ".join(text.split())


def key_of(name: str) -> str:
    """A name without the spaces, letter case and invisible marks that do not tell columns apart."""
    return _plain(name).casefold()


def word_of(text: str) -> str:
    """What is left of a text without letter case, letter width, spacing and a final dot."""
    word = _SPACING.sub("", _plain(text))
    if word.endswith(".") and word.count(".") < len(word) and not word.endswith(".."):
        word = word[:-1]
    # Single letters are codes, and `a` may well be another than `A`.
    return word if len(word) == 1 else word.casefold()


def commonest(counts: Mapping[str, int]) -> dict[str, str]:
    """For each rarer spelling of a word, its commonest."""
    best: dict[str, str] = {}
    ranked = sorted(counts, key=lambda text: (-counts[text], text))
    usual = {text: best.setdefault(word_of(text), text) for text in ranked}
    return {text: spelling for text, spelling in usual.items() if text != spelling}


def kept_apart(texts: Iterable[str]) -> str:
    """Words on the first texts that are nearly the same, if any are."""
    groups = collections.defaultdict(list)
    for text in texts:
        groups[word_of(text).casefold()].append(text)
    twins = [some_of(group) for group in groups.values() if len(group) > 1]
    if not twins:
        return ""
    listed = " and ".join(twins[:_MOST_NAMED_WORDS])
    return f"{listed} differ only in letter case or spelling, and are kept apart"


def merges(usual: Mapping[str, str]) -> str:
    """What `commonest` found, in words."""
    rarer = collections.defaultdict(list)
    for text, best in usual.items():
        rarer[best].append(text)
    told = [f"{quoted(texts)} as {quoted([best])}" for best, texts in rarer.items()]
    return "; ".join(told[:_MOST_NAMED_WORDS]) + ("; …" if told[_MOST_NAMED_WORDS:] else "")


def quoted(texts: Sequence[str], most: int = 6) -> str:
    return ", ".join(repr(text[:40]) for text in texts[:most]) + (", …" if texts[most:] else "")


def shown(text: str, most: int = 40) -> str:
    """A user's text, short and safe for a terminal."""
    text = text if len(text) <= most else f"{text[: most - 1]}…"
    return text if text.isprintable() else repr(text)


def some_of(texts: Sequence[str], most: int = 12) -> str:
    return ", ".join(map(shown, texts[:most])) + (", …" if len(texts) > most else "")
