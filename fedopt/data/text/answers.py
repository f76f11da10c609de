"""Scores of generated texts against their references."""

import functools
from collections.abc import Callable, Collection
from typing import Any

from fedopt.errors import FlagError

Metric = Callable[[str, str], float]
"""Of a prediction and its reference."""


class _Words:
    """As rouge-score's own for English. That drops all other letters, and would score them 0."""

    def __init__(self) -> None:
        import regex

        unspaced = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
        self._word = regex.compile(rf"{unspaced}|(?:(?!{unspaced})[\p{{L}}\p{{M}}\p{{N}}])+")

    def tokenize(self, text: str) -> list[str]:
        return self._word.findall(text.lower())


@functools.cache
def _rouge() -> Any:
    try:
        from rouge_score.rouge_scorer import RougeScorer
    except ImportError as error:
        raise FlagError("metrics", "has rouge_l. Run: pip install rouge-score") from error
    return RougeScorer(["rougeL"], tokenizer=_Words())


def rouge_l(prediction: str, reference: str) -> float:
    """The F1 of the longest common subsequence of words, without stemming."""
    return float(_rouge().score(reference, prediction)["rougeL"].fmeasure)


def exact_match(prediction: str, reference: str) -> float:
    """Spaces at either end aside."""
    return float(prediction.strip() == reference.strip())


def metrics(names: Collection[str]) -> dict[str, Metric]:
    if "rouge_l" in names:
        _rouge()  # Now, as its import draws from `random`, which a run would take for the user's.
    return {name: {"exact_match": exact_match, "rouge_l": rouge_l}[name] for name in names}
