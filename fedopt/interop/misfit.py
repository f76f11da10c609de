"""Words for a user's model that does not fit its task."""

from fedopt import nest
from fedopt.backend import Tree
from fedopt.errors import InputError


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
