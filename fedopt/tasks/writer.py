"""What turns prompts into a model's inputs for generation, and its outputs into texts."""

from dataclasses import dataclass

import numpy as np

from fedopt.backend import Tree
from fedopt.data.text.encoding import Encoding
from fedopt.data.text.tokens import Tokens


@dataclass(frozen=True)
class Writer:
    encoding: Encoding
    new_tokens: int
    texts: np.ndarray
    prompts: np.ndarray | None

    def _cells(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return self.texts[places], None if self.prompts is None else self.prompts[places]

    def questions(self, places: np.ndarray) -> Tokens:
        return self.encoding.to_predict(*self._cells(places), self.new_tokens)

    def inputs(self, questions: Tokens, numbers: np.ndarray) -> Tree:
        width, padding = questions.lengths[numbers].max(), self.encoding.tokenizer.padding
        most = np.full(len(numbers), self.new_tokens, np.int32)
        return questions.padded(numbers, width, padding) | {"new_tokens": most}

    def written(self, outputs: np.ndarray) -> list[str]:
        return [
            self.encoding.tokenizer.text_of(row[row >= 0].astype(int).tolist()) for row in outputs
        ]

    def references(self, places: np.ndarray) -> list[str]:
        texts, prompts = self._cells(places)
        return self.encoding.references(
            texts.tolist(), None if prompts is None else prompts.tolist()
        )

    def prompt(self, place: int) -> str:
        """As the model reads it."""
        ids = self.questions(np.array([place])).ids.tolist()
        return self.encoding.tokenizer.text_of(ids, with_special=True)
