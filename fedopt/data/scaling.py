"""Standardization, fitted to training examples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_CHUNK_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Scaling:
    """A mean and a spread for each column. NaN stands for a missing value."""

    mean: np.ndarray
    spread: np.ndarray
    has_gaps: np.ndarray

    @classmethod
    def fitted(cls, parts: Iterable[np.ndarray]) -> "Scaling":
        """Merges the moments of (rows, columns) arrays one by one (Chan et al., 1979)."""
        rows, seen, mean, squares = 0, np.zeros(()), np.zeros(()), np.zeros(())
        for part in parts:
            step = max(_CHUNK_VALUES // max(part.shape[1], 1), 1)
            for start in range(0, len(part), step):
                values = part[start : start + step].astype(np.float64)
                missing = np.isnan(values)
                new = len(values) - missing.sum(0)
                values[missing] = 0
                centre = values.sum(0) / np.maximum(new, 1)
                values -= centre
                values[missing] = 0
                share, shift = new / np.maximum(seen + new, 1), centre - mean
                squares = squares + np.square(values, out=values).sum(0) + shift**2 * seen * share
                rows, seen, mean = rows + len(values), seen + new, mean + shift * share
        spread = np.sqrt(squares / np.maximum(seen, 1))
        # A constant column keeps a trace of spread from rounding, which must not be blown up.
        return cls(mean, np.where(spread > 1e-11 * abs(mean), spread, 1.0), seen < rows)

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Scaling":
        mean, spread = (np.array(saved[name], np.float64) for name in ("mean", "spread"))
        return cls(mean, spread, np.array(saved["has_gaps"], bool))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Standardized float32, with the mean in place of what is missing."""
        scaled = values - self.mean
        scaled /= self.spread
        result = scaled.astype(np.float32)
        if values.dtype.kind == "f":
            result[np.isnan(result)] = 0
        return result
