"""Spares a text model the work on padding, which is half of a typical batch of sentences.

A batch runs in groups of like length. Within a group, the layers that treat each token by itself
are given only the real tokens: whole blocks by `packing`, or failing that the linear layers. In a
language model, a start that all rows share, such as a system's message, is computed once. None
of this changes an output, and `probing` checks that.
"""

import contextvars
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import peft

from fedopt.backend import Tensor
from fedopt.interop.huggingface.adapters import LINEAR

Skipper = Callable[[Any], None]
"""Makes a model skip padding."""


class Real(NamedTuple):
    """The tokens of a group that are no padding."""

    shape: tuple[int, int]
    places: Tensor
    """In the flattened group."""
    shared: int = 0
    """How many tokens all rows begin with alike. Only the first row's are among `places`."""

    @classmethod
    def of(cls, mask: Tensor, ids: Tensor = None) -> "Real | None":
        """Give the `ids` if a token's values depend only on it and on those before it."""
        shared = 0
        if ids is not None and len(ids) > 1:
            shared, mask = int(((ids == ids[0]) & mask).all(0).cumprod(0).sum()), mask.clone()
            mask[1:, :shared] = False
        places = mask.flatten().nonzero()[:, 0]
        return cls(tuple(mask.shape), places, shared) if len(places) < mask.numel() else None

    def packed(self, padded: Tensor) -> Tensor:
        """Its first two axes, row and token, become one."""
        return padded.flatten(0, 1).index_select(0, self.places)

    def padded(self, packed: Tensor) -> Tensor:
        room = packed.new_zeros(math.prod(self.shape), *packed.shape[1:])
        rows = room.index_copy_(0, self.places, packed).unflatten(0, self.shape)
        if self.shared:
            rows[1:, : self.shared] = packed[: self.shared]
        return rows


real: contextvars.ContextVar[Real | None] = contextvars.ContextVar("real", default=None)


def groups(
    lengths: list[int], limits: Mapping[str, int], place: Any, mixes_lengths: bool
) -> Iterator[list[int]]:
    """The rows of each group, longest first: one row, or at most the device's limit of tokens."""
    most_tokens = limits["cpu" if place.type == "cpu" else "cuda"]
    group: list[int] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        width = lengths[group[0]] if group else 0
        fits = width * (len(group) + 1) <= most_tokens and (mixes_lengths or lengths[row] == width)
        if group and not fits:
            yield group
            group = []
        group.append(row)
    yield group


def _drop_padding(layer: Any, inputs: tuple) -> tuple | None:
    tokens = real.get()
    if tokens is None or len(inputs) != 1 or inputs[0].shape[:-1] != tokens.shape:
        return None
    vars(layer)["fedopt_tokens"] = tokens
    return (tokens.packed(inputs[0]),)


def _pad_again(layer: Any, inputs: tuple, outputs: Tensor) -> Tensor | None:
    tokens = vars(layer).pop("fedopt_tokens", None)
    return None if tokens is None else tokens.padded(outputs)


def skip_in(model: Any) -> None:
    """Makes the linear layers of its body skip whatever `real` calls padding."""
    _skip_within(model.base_model)


def _skip_within(module: Any) -> None:
    for layer in module.children():
        if isinstance(layer, (*LINEAR, peft.tuners.lora.Linear)):
            layer.register_forward_pre_hook(_drop_padding)
            layer.register_forward_hook(_pad_again)
        else:
            _skip_within(layer)
