"""The interface for what corrupted clients do: to their rows, their updates, or both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from fedopt.backend import Params, Tensor, Tree
from fedopt.registry import Registry
from fedopt.settings import Settings

Poison: TypeAlias = Callable[[Tree, np.ndarray], tuple[Tree, np.ndarray]]
"""From inputs and targets to new ones, as many as before. It must not write into its arguments."""


class Victim(NamedTuple):
    """What a corruption knows of the task."""

    x: Tree
    """Some rows of inputs, as the model is given them."""
    classes: int
    """Set `needs_classes` to get their number."""
    stored_shape: tuple[int, ...] | None
    """That of one example before the task's preprocessing, if it is a single array."""


class Honest(NamedTuple):
    """The round's honest updates, which all weigh the same here. All values are float64."""

    mean: Params
    """Zero if there are none."""
    deviation: Params
    """With the divisor count − 1. Zero if there are fewer than two."""
    count: Tensor
    attackers: Tensor
    """How many corrupted clients the round has."""


@dataclass(frozen=True)
class Corruption(Settings):
    """Write `tamper`, `poison` or both. A corrupted client trains like any other in between.

    @corruption.register("lazy")
    class Lazy(corruption.Corruption):
        def tamper(self, update, honest, key):
            return trees.zeros_like(update)
    """

    sees_honest_updates: ClassVar[bool] = False
    """Whether `tamper` is given them. The round's corrupted clients then train after the others."""
    needs_classes: ClassVar[bool] = False
    """Whether each target must be one class."""

    @property
    def changes_updates(self) -> bool:
        return type(self).tamper is not Corruption.tamper

    @property
    def changes_rows(self) -> bool:
        return type(self).poison is not Corruption.poison

    @property
    def has_trigger(self) -> bool:
        return type(self).trigger is not Corruption.trigger

    def tamper(self, update: Params, honest: Honest, key: Tensor) -> Params:
        """What the client sends in place of its update, written with `fedopt.xp`."""
        return update

    def poison(self, victim: Victim) -> Poison | None:
        """What the client does to its rows before it trains, written with NumPy."""
        return None

    def trigger(self, victim: Victim) -> Poison | None:
        """For a backdoor: what it does to a test row, and the class that it hopes for.

        `test/backdoor_accuracy` is the share of such rows that get that class, of those whose own
        class is another.
        """
        return None

    def objection(self, clients: int, attackers: int) -> str | None:
        """Why a typical round of these numbers will not do, after "--corruption is NAME, which"."""
        return None


registry: Registry[Corruption] = Registry("corruption", Corruption, "fedopt.population")
get = registry.get
names = registry.names
register = registry.register
