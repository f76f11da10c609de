"""From a table's typed columns to a model's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from fedopt.data.clients import ClientData, Records
from fedopt.data.scaling import Scaling
from fedopt.data.spelling import key_of
from fedopt.data.tables.rows import Schema


@dataclass(frozen=True, eq=False)
class Encoding:
    """Standardized numbers, then a 0/1 input for each column with gaps, then one-hot categories."""

    scaling: Scaling
    places: list[np.ndarray]
    """For each categorical column: the input of each code + 1, or -1 if training never saw it."""
    width: int

    @classmethod
    def fitted(cls, train: ClientData) -> "Encoding":
        seen: dict[int, set[int]] = {}

        def numbers_of(records: Records) -> np.ndarray:
            for column, codes in enumerate(records["categories"].T):
                seen.setdefault(column, set()).update(codes.tolist())
            return records["numbers"]

        scaling = Scaling.fitted(map(numbers_of, train))
        width, places = len(scaling.mean) + int(scaling.has_gaps.sum()), []
        for codes in map(sorted, seen.values()):
            # The last entry stays -1, for all the codes beyond.
            inputs = np.full(codes[-1] + 3, -1)
            inputs[np.add(codes, 1)] = width + np.arange(len(codes))
            places.append(inputs)
            width += len(codes)
        return cls(scaling, places, width)

    @property
    def num_numbers(self) -> int:
        """How many of the inputs come before the one-hot ones."""
        return len(self.scaling.mean) + int(self.scaling.has_gaps.sum())

    def inputs_of(self, column: int, codes: np.ndarray) -> np.ndarray:
        """The input that each code of a categorical column sets, or -1 if training never saw it."""
        return self.places[column].take(codes + 1, mode="clip")

    def compact(self, records: Records) -> Records:
        """The inputs without their zeros, which `expand` puts back.

        `numbers` (float32) holds each row's first `num_numbers` inputs. `ones` (int32) holds, for
        each categorical column, the position of its 1 among all the inputs; or `width`, one past
        the end, if training never saw the category.
        """
        numbers, categories = records["numbers"], records["categories"]
        gaps = np.isnan(numbers[:, self.scaling.has_gaps])
        ones = np.empty(categories.shape, np.int32)
        for column, codes in zip(range(len(self.places)), categories.T, strict=True):
            ones[:, column] = self.inputs_of(column, codes)
        ones[ones < 0] = self.width
        return {"numbers": np.hstack([self.scaling(numbers), gaps]), "ones": ones}

    def expand(self, compact: Records) -> np.ndarray:
        numbers, ones = compact["numbers"], compact["ones"]
        x = np.zeros((len(numbers), self.width), np.float32)
        x[:, : numbers.shape[1]] = numbers
        is_seen = ones < self.width
        x[is_seen.nonzero()[0], ones[is_seen]] = 1
        return x

    def __call__(self, records: Records) -> np.ndarray:
        return self.expand(self.compact(records))

    def input_names(self, schema: Schema) -> list[str]:
        """Such as `age`, `age is missing`, `city=zürich`, and `city=` for a missing city."""
        names = [key_of(name) for name in schema.numbers]
        names += [f"{name} is missing" for name in compress(list(names), self.scaling.has_gaps)]
        for (name, words), inputs in zip(schema.categories.items(), self.places, strict=True):
            column = key_of(name)
            names += [f"{column}={key_of(word)}" for word in compress(["", *words], inputs >= 0)]
        return names

    def to_json(self) -> dict[str, Any]:
        places = [inputs.tolist() for inputs in self.places]
        return {"scaling": self.scaling.to_json(), "places": places, "width": self.width}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Encoding":
        places = [np.array(inputs) for inputs in saved["places"]]
        return cls(Scaling.from_json(saved["scaling"]), places, saved["width"])
