"""The features before a model's last layer, for the algorithms that ask for them."""

import contextlib
import contextvars
from collections.abc import Iterator

from fedopt.backend import Tensor
from fedopt.xp.dispatch import setting

_noted: contextvars.ContextVar[list[Tensor] | None] = contextvars.ContextVar("noted", default=None)


def wants_features() -> bool:
    return _noted.get() is not None


def note_features(x: Tensor) -> None:
    """For a model to call with a layer's input. The last call in a forward pass counts."""
    if (noted := _noted.get()) is not None:
        noted[:] = [x]


@contextlib.contextmanager
def noting_features() -> Iterator[list[Tensor]]:
    """A list that holds the features after a forward pass, or stays empty if the model has none."""
    noted: list[Tensor] = []
    with setting(_noted, noted):
        yield noted
