"""Where the weights of a narrow model lie within those of the whole one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedopt.models.base import Arrays

Shapes = Mapping[str, tuple[int, ...]]


class _Axis(NamedTuple):
    """It has `outer` × `units` × `inner` entries, as a flattened feature map does."""

    units: int
    kept: int
    outer: int = 1
    inner: int = 1

    def places(self, shift: int) -> np.ndarray:
        every = np.arange(self.outer * self.units * self.inner).reshape(self.outer, self.units, -1)
        if self.kept == self.units:
            return every.ravel()
        return every[:, (np.arange(self.kept) - shift) % self.units].ravel()


@dataclass(frozen=True)
class Slices:
    axes: Mapping[str, tuple[_Axis, ...]]
    hidden: tuple[str, ...]
    """The kernels and biases of the layers that have lost units."""

    def places(self, name: str, shift: int) -> tuple[np.ndarray, ...]:
        """An index into the whole weight. Each layer keeps its units (j − shift) mod K."""
        return np.ix_(*(axis.places(shift) for axis in self.axes[name]))

    def of(self, whole: Arrays, shift: int) -> Arrays:
        return {name: np.asarray(w[self.places(name, shift)]) for name, w in whole.items()}


def _layer(name: str) -> str:
    return re.sub(r"[./]?[^./]*$", "", name)


def guessed(
    whole: Shapes, narrow: Shapes, output_axis: Callable[[str], int], channels_last: bool
) -> Slices:
    """From the shapes alone, in the layers' order. Only trying them tells if they are right.

    A layer's inputs are taken for the units of the latest layer that fits, perhaps flattened.
    """
    outputs = {
        name: _Axis(shape[axis], narrow[name][axis])
        for name, shape in whole.items()
        if len(shape) > 1 and shape[(axis := output_axis(name))] != narrow[name][axis]
    }
    sources, axes = list(outputs.values()), {}

    def of_inputs(size: int, kept: int) -> _Axis:
        for source in sources if size != kept else ():
            positions, rest = divmod(size, source.units)
            if not rest and positions * source.kept == kept:
                return source._replace(**{"outer" if channels_last else "inner": positions})
        return _Axis(size, kept)

    for name, shape in whole.items():
        own = output_axis(name) % len(shape) if len(shape) > 1 else 0
        pairs = enumerate(zip(shape, narrow[name], strict=True))
        axes[name] = tuple(_Axis(*pair) if i == own else of_inputs(*pair) for i, pair in pairs)
        if name in outputs:
            sources.insert(0, outputs[name])
    layers = set(map(_layer, outputs))
    return Slices(axes, tuple(name for name in whole if _layer(name) in layers))
