"""Prompts that are put together from a table's columns. A template is text, and is never run."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedopt.errors import SettingError

_TOKEN = re.compile(r"(\{\{|\}\}|\\[nt\\]|\{[^{}]+\}|[{}])")
# A shell passes \n on as two characters.
_ESCAPES = {"{{": "{", "}}": "}", r"\n": "\n", r"\t": "\t", "\\\\": "\\"}


class Template(NamedTuple):
    columns: tuple[str, ...]
    around: tuple[str, ...]
    """The texts before, between and after them."""

    @classmethod
    def parse(cls, text: str) -> "Template":
        columns, around = [], [""]
        for number, piece in enumerate(_TOKEN.split(text)):
            if number % 2 == 0:
                around[-1] += piece
            elif piece in _ESCAPES:
                around[-1] += _ESCAPES[piece]
            elif len(piece) == 1:
                problem = f"has a stray {piece}. For the character itself, write {2 * piece}."
                raise SettingError("prompt_template", problem)
            else:
                columns.append(piece[1:-1])
                around.append("")
        if not columns:
            raise SettingError("prompt_template", "names no column, as {instruction} would.")
        return cls(tuple(columns), tuple(around))

    def filled(self, cells: Sequence[np.ndarray]) -> np.ndarray:
        """From an array of texts for each of `columns`."""
        prompts = np.full(len(cells[0]), self.around[0], object)
        for texts, after in zip(cells, self.around[1:], strict=True):
            prompts = prompts + texts + np.array(after, object)
        return prompts
