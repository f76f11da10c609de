"""Notices random draws that --seed cannot reach."""

import contextlib
import logging
import random
from collections.abc import Iterator

import numpy as np

_log = logging.getLogger(__name__)


def warn(source: str) -> None:
    _log.warning(
        "The model or a plug-in draws from %s, which --seed cannot reach, so this run will not "
        "repeat or resume exactly. Draw with xp.random, from client.key, batch.key or server.key.",
        source,
    )


def generator_states() -> dict[str, object]:
    """Of the global generators that belong to no framework."""
    _, words, position, *_ = np.random.get_state()
    return {
        "NumPy's global generator": (np.asarray(words).tobytes(), position),
        "Python's `random`": random.getstate(),
    }


@contextlib.contextmanager
def watching() -> Iterator[None]:
    before = generator_states()
    yield
    for source, state in generator_states().items():
        if state != before[source]:
            warn(source)
