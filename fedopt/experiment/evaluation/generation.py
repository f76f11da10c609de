"""Has the model answer a client's prompts, and scores what it writes."""

from typing import NamedTuple

import numpy as np

from fedopt.backend import Params
from fedopt.data.text import answers
from fedopt.engines.base import Scoring
from fedopt.experiment.evaluation.splits import Split
from fedopt.tasks.writer import Writer

_EXAMPLES_OF_A_CLIENT, MOST_EXAMPLES = 3, 30


class Generated(NamedTuple):
    metrics: dict[str, float]
    """Means over the client's rows."""
    examples: list[dict[str, str]]


class Generation(NamedTuple):
    writer: Writer
    names: tuple[str, ...]
    """Of the metrics."""
    scoring: Scoring
    batch_size: int

    def of(self, weights: Params, split: Split, index: int, rows: int) -> Generated:
        """For a function that `Scoring.map` calls, on a client's first rows."""
        writer, places = self.writer, split.clients[index]["text"][:rows]
        questions, written = writer.questions(places), []
        for start in range(0, rows, self.batch_size):
            inputs = writer.inputs(questions, np.arange(rows)[start : start + self.batch_size])
            written += writer.written(self.scoring.outputs(weights, inputs))
        references = writer.references(places)
        scores = {name: map(answers.METRICS[name], written, references) for name in self.names}
        is_shown = index in split.chosen[:MOST_EXAMPLES]
        examples = [
            {
                "client_id": split.clients.ids[index],
                "prompt": writer.prompt(places[row]),
                "reference": references[row],
                "prediction": written[row],
            }
            for row in range(min(rows, _EXAMPLES_OF_A_CLIENT * is_shown))
        ]
        return Generated({name: sum(values) / rows for name, values in scores.items()}, examples)
