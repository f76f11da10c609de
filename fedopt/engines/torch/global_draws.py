"""Makes draws from the global generators of Python, NumPy and PyTorch follow from a key.

All threads share those generators, so code that draws from them must run alone. Most code does not
draw, and no trial can tell. So calls run side by side until a generator has moved during one. That
call is made again, and from then on each runs alone, with the generators seeded. The results are
the same as if it had been so from the start.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from fedopt import xp
from fedopt.backend import Tensor, Tree
from fedopt.engines import seeding
from fedopt.engines.seeding import seeded
from fedopt.engines.torch import draws
from fedopt.rng import Stream
from fedopt.xp.torch.random import seed_of

_log = logging.getLogger(__name__)

Value = TypeVar("Value")


def _states() -> dict[str, object]:
    return {**seeding.generator_states(), "PyTorch's global generator": draws.global_states()}


class GlobalDraws:
    def __init__(self, may_draw: bool) -> None:
        self._may_draw, self._has_drawn = may_draw, False
        self._side_by_side = 0
        self._changed = threading.Condition()

    def take_turns(self) -> None:
        """From now on, so that no call is made twice."""
        self._has_drawn = True

    def keyed(self, key: Tensor, call: Callable[..., Value], *arguments: Tree) -> Value:
        """`call` must change nothing, as it may be made twice."""
        if not self._may_draw:
            return call(*arguments)
        with self._beside_others() as is_allowed:
            if is_allowed:
                before, value = _states(), call(*arguments)
                if not (moved := [name for name, now in _states().items() if now != before[name]]):
                    return value
                self._note(moved[0])
        # NumPy takes a seed of 32 bits.
        seed = seed_of(xp.random.fold_in(key, Stream.GLOBAL_GENERATORS)) % 2**32
        with self._changed:
            self._changed.wait_for(lambda: not self._side_by_side)
            with seeded(seed), draws.globally_seeded(seed):
                return call(*arguments)

    @contextlib.contextmanager
    def _beside_others(self) -> Iterator[bool]:
        with self._changed:
            is_allowed = not self._has_drawn
            self._side_by_side += is_allowed
        try:
            yield is_allowed
        finally:
            with self._changed:
                self._side_by_side -= is_allowed
                self._changed.notify_all()

    def _note(self, source: str) -> None:
        with self._changed:
            if not self._has_drawn:
                _log.info("Your code draws from %s, so clients take turns on one thread.", source)
            self._has_drawn = True
