"""Has the model answer the clients' prompts, and scores what it writes."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fedopt.backend import Params
from fedopt.data.text import answers
from fedopt.engines.base import Scoring
from fedopt.experiment.evaluation.splits import Split
from fedopt.tasks.writer import Writer

_EXAMPLES_OF_A_CLIENT, MOST_EXAMPLES = 3, 30


class Generated(NamedTuple):
    rows: int
    metrics: dict[str, float]
    """Means over the client's rows."""
    examples: list[dict[str, str]]


class Generation(NamedTuple):
    writer: Writer
    metrics: dict[str, answers.Metric]
    scoring: Scoring
    batch_size: int

    def of_own_model(self, weights: Params, split: Split, index: int, rows: int) -> Generated:
        """For a function that `Scoring.map` calls, on a client's first rows."""
        return self._of(weights, split, {index: rows})[0]

    def of_shared_model(self, weights: Params, split: Split, done: int = 0) -> Iterator[Generated]:
        """For each of the split's clients but the first `done`.

        Small clients share a batch, and the same batch however many are done.
        """
        groups: list[dict[int, int]] = [{}]
        for index, rows in split.sizes():
            if sum(groups[-1].values()) + rows > self.batch_size and groups[-1]:
                groups.append({})
            groups[-1][index] = rows
        while groups and done >= len(groups[0]):
            done -= len(groups.pop(0))
        found = self.scoring.map(lambda w, group: self._of(w, split, group), weights, groups)
        return itertools.islice(itertools.chain.from_iterable(found), done, None)

    def _of(self, weights: Params, split: Split, rows: Mapping[int, int]) -> list[Generated]:
        places = [split.clients[index]["text"][:count] for index, count in rows.items()]
        written = self._written(weights, np.concatenate(places))
        return [
            self._scored(split, index, own, list(itertools.islice(written, len(own))))
            for index, own in zip(rows, places, strict=True)
        ]

    def _written(self, weights: Params, places: np.ndarray) -> Iterator[str]:
        questions, numbers = self.writer.questions(places), np.arange(len(places))
        for start in range(0, len(places), self.batch_size):
            inputs = self.writer.inputs(questions, numbers[start : start + self.batch_size])
            yield from self.writer.written(self.scoring.outputs(weights, inputs))

    def _scored(
        self, split: Split, index: int, places: np.ndarray, written: list[str]
    ) -> Generated:
        references, rows = self.writer.references(places), len(places)
        means = {
            n: sum(map(metric, written, references)) / rows for n, metric in self.metrics.items()
        }
        shown = min(rows, _EXAMPLES_OF_A_CLIENT) if index in split.chosen[:MOST_EXAMPLES] else 0
        examples = [
            {
                "client_id": split.clients.ids[index],
                "prompt": self.writer.prompt(places[row]),
                "reference": references[row],
                "prediction": written[row],
            }
            for row in range(shown)
        ]
        return Generated(rows, means, examples)
