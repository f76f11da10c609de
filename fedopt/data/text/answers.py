"""Scores of generated texts against their references."""

import functools
from typing import Any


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
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rougeL"], tokenizer=_Words())


def rouge_l(prediction: str, reference: str) -> float:
    """The F1 of the longest common subsequence of words, without stemming."""
    return float(_rouge().score(reference, prediction)["rougeL"].fmeasure)


def exact_match(prediction: str, reference: str) -> float:
    """Spaces at either end aside."""
    return float(prediction.strip() == reference.strip())


METRICS = {"exact_match": exact_match, "rouge_l": rouge_l}
