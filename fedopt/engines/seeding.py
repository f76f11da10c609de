import contextlib
import logging
import random
from collections.abc import Iterator

import numpy as np

from fedopt.errors import InputError


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds Python's and NumPy's global generators for a while. Their states belong to the user."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        random.seed(seed)
        np.random.seed(seed)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


_log = logging.getLogger(__name__)

_ADVICE = "Draw with xp.random, from client.key, batch.key or server.key."


def warn(source: str) -> None:
    _log.warning(
        "The model or a plug-in draws from %s, which --seed cannot reach, so this run will not "
        "repeat or resume exactly. %s",
        source,
        _ADVICE,
    )


def generator_states() -> dict[str, object]:
    """Of the global generators that belong to no framework."""
    _, words, position, *_ = np.random.get_state()
    return {
        "NumPy's global generator": (np.asarray(words).tobytes(), position),
        "Python's `random`": random.getstate(),
    }


def frozen_by_tracing(source: str) -> InputError:
    return InputError(
        f"The model or a plug-in takes a value from {source}. TensorFlow traces a round once, so "
        f"every client and step would get the same one. {_ADVICE}"
    )


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Around a trace."""
    before = generator_states()
    yield
    for source, state in generator_states().items():
        if state != before[source]:
            raise frozen_by_tracing(source)
