"""What the names of the columns in another tool's file mean."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedopt.analysis.render.words import in_a_sentence
from fedopt.data.spelling import key_of, some_of
from fedopt.data.tables.columns import flag_for
from fedopt.errors import FlagError, InputError
from fedopt.metrics import direction

_ROUND = re.compile(r"((server|global|comm|communication|fl)_)?rounds?(_(num|number|idx|id))?")
_COUNTER = re.compile(r"((server|global)_)?(epoch|step|iter|iteration)s?")
"""These stand for the rounds only in a file that has nothing else to count them."""
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_COSTS = {
    "bytes_up": "train/bytes_up",
    "bytes_down": "train/bytes_down",
    "clock_seconds": "clock/seconds",
}
_PERCENT = {"percent", "percentage", "pct"}
_WORD = re.compile(r"[^\W_]+")
_FEDERATED_METHOD = re.compile(r"(?i)(?<![a-z])p?fed(?!erat)")


class NoHistory(InputError):
    """A table without rounds or without a metric. Beside runs, it is likely something else."""


def words_of(name: str) -> list[str]:
    return ["accuracy" if word == "acc" else word for word in _WORD.findall(key_of(name))]


def key(name: str) -> str:
    return "_".join(words_of(name))


def _split(name: str) -> str | None:
    return next((_SPLITS[word] for word in words_of(name) if word in _SPLITS), None)


def _metric(name: str) -> str:
    return "_".join(w for w in words_of(name) if w not in _SPLITS and w not in _PERCENT)


def has_split(name: str) -> bool:
    return _split(name) is not None


def says_percent(name: str) -> bool:
    return "%" in name or not _PERCENT.isdisjoint(words_of(name))


def says_validation(name: str) -> bool:
    return _split(name) == "eval" and any(word.startswith("val") for word in words_of(name))


def standard_column(name: str) -> str:
    """Our name for a column such as `Val Acc`."""
    return _COSTS.get(key(name)) or f"{_split(name) or 'eval'}/{_metric(name)}"


@dataclass(frozen=True)
class Hints:
    """What the user has said of the columns."""

    round_column: str | None = None
    compared: str | None = None
    """A flag, which a file may have as a column."""
    metrics: Collection[str] = ()
    """Those that were asked for, which count as metrics whatever they are called."""

    def is_named_round(self, name: str) -> bool:
        return self.round_column is not None and key(name) == key(self.round_column)

    def is_round(self, name: str) -> bool:
        return self.is_named_round(name) or bool(_ROUND.fullmatch(key(name)))

    def may_count_rounds(self, name: str) -> bool:
        return self.is_round(name) or bool(_COUNTER.fullmatch(key(name)))

    def is_metric(self, name: str) -> bool:
        metric = _metric(name)
        # Weights & Biases puts the band around each line beside it.
        if not metric or name.upper().endswith(("__MIN", "__MAX")) or self.is_round(name):
            return False
        is_known = key(name) in _COSTS or _split(name) or direction(metric)
        return bool(is_known) or metric in map(_metric, self.metrics)


def columns_found(names: Sequence[str]) -> str:
    return f"Its columns are {some_of([name for name in names if name], 30)}."


def round_column(path: Path, names: Sequence[str], hints: Hints) -> str:
    for fits in (hints.is_named_round, hints.is_round, hints.may_count_rounds):
        found = list(filter(fits, names))
        if len(found) == 1:
            return found[0]
        if len(set(map(key, found))) == 1:
            raise InputError(f"{path} has two columns called {found[0]}. Remove one.")
        if found:
            raise FlagError(
                "round_column",
                f"must say whether {in_a_sentence(found, 'or')} counts the rounds of {path}, as in "
                f"{flag_for('round_column', found[0])}. {columns_found(names)}",
            )
    raise NoHistory(
        f"{path} has no column of rounds, such as `round`. {columns_found(names)} "
        "Name one with --round_column."
    )


def by_method(names: Sequence[str], hints: Hints) -> dict[str, dict[str, str]]:
    """Each method's columns of metrics, with what is left of their names without the method's.

    Unless the methods stand side by side, all the columns are under "".
    """
    # This is how Weights & Biases names a run's column.
    parts = {name: name.rpartition(" - ")[::2] for name in names}
    parts = {name: part for name, part in parts.items() if hints.is_metric(part[1])}
    if not all(_metric(method) and not direction(key(method)) for method, _ in parts.values()):
        parts = {name: _method_and_metric(name) for name in names if hints.is_metric(name)}
        methods = [method for method, _ in parts.values()]
        # Otherwise they tell metrics apart, as top1 and top5 do.
        if not all(methods) or not any(map(_FEDERATED_METHOD.search, methods)):
            parts = {name: ("", name) for name in parts}
    found: dict[str, dict[str, str]] = {}
    for name, (method, metric) in parts.items():
        found.setdefault(method, {})[name] = metric
    return found


def _method_and_metric(name: str) -> tuple[str, str]:
    """The method stands before the words of the metric, or else after them."""

    def is_of_the_metric(word: str) -> bool:
        return not _metric(word) or bool(direction(key(word)) or re.fullmatch(r"(?i)top\d*", word))

    spans = [word.span() for word in _WORD.finditer(name) if is_of_the_metric(word[0])]
    start, end = (spans[0][0], spans[-1][1]) if spans else (0, len(name))
    before, after = (text.strip(" _-/.:()[]%") for text in (name[:start], name[end:]))
    return (before, name[start:]) if before else (after, name[:end] + "%" * ("%" in name))


def standard_columns(path: Path, names: Sequence[str]) -> dict[str, str]:
    """One run's metrics, by our names for them."""
    splits: dict[str, set[str]] = {"train": set(), "eval": set(), "test": set()}
    for name in names:
        if split := _split(name):
            splits[split].add(_metric(name))
    trained, held_out = splits["train"], splits["eval"] | splits["test"]
    found: dict[str, str] = {}
    for name in names:
        column, metric = standard_column(name), _metric(name)
        # Keras writes `loss` beside `val_loss`.
        is_training = metric in held_out - trained or (held_out and not trained)
        if is_training and not _split(name):
            column = column.replace("eval/", "train/")
        if column in found:
            raise InputError(f"In {path}, {found[column]} and {name} both mean {column}.")
        found[column] = name
    return found
