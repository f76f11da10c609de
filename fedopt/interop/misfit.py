"""Words for a user's model that does not fit its task."""

import traceback

from fedopt import nest
from fedopt.backend import Tree
from fedopt.errors import InputError

_LIBRARIES = ("fedopt", "torch", "keras", "tensorflow", "contextlib")


class Misfit(InputError):
    """A module that fails on the task's inputs."""

    def __init__(self, shape: str, cause: str) -> None:
        super().__init__(shape, cause)
        self.shape, self.cause = shape, cause

    def __str__(self) -> str:
        return f"The module fails on inputs of shape {self.shape}: {self.cause}"


def batch_shape(shape: tuple[int, ...]) -> str:
    return f"({', '.join(['batch', *map(str, shape)])})"


def shape_of(rows: Tree) -> str:
    return str(nest.map_leaves(lambda part: batch_shape(part.shape[1:]), rows)).replace("'", "")


def cause_of(error: Exception) -> str:
    """The error's first paragraph, and the last place in the user's own code that it passed."""
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").split(".")[0] not in _LIBRARIES
    ]
    # Keras puts a heading first, and the cause in bold after it.
    text = str(error).split("\x1b[1m")[-1].split("\x1b[0m")[0].strip()
    return (text or type(error).__name__).splitlines()[0] + "".join(places[-1:])
