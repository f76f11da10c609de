"""Corruptions that aim to spoil the whole model."""

from typing import ClassVar

import numpy as np

from fedopt import trees, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.population.corruption import Corruption, Honest, Poison, Victim, register
from fedopt.settings import setting


@register("scale")
class Scale(Corruption):
    """Sends its own update, times s."""

    scale: float = setting(
        10.0,
        "s, how many times too large a corrupted update is.",
        at_least=0,
        at_most=1e38,
        flag="corruption_scale",
    )

    def tamper(self, update: Params, honest: Honest, key: Tensor) -> Params:
        return trees.scale(update, self.scale)


@register("flip_sign")
class FlipSign(Scale):
    """Sends its own update, times −s."""

    def tamper(self, update: Params, honest: Honest, key: Tensor) -> Params:
        return trees.scale(update, -self.scale)


@register("flip_labels")
class FlipLabels(Corruption):
    """Trains on the class K − 1 − y in place of y."""

    needs_classes: ClassVar[bool] = True

    def poison(self, victim: Victim) -> Poison:
        def flipped(x: Tree, y: np.ndarray) -> tuple[Tree, np.ndarray]:
            return x, (victim.classes - 1 - y).astype(y.dtype)

        return flipped


@register("gaussian")
class GaussianAttack(Corruption):
    """Sends independent normal numbers (Blanchard et al., 2017)."""

    stddev: float = setting(
        1.0, "The numbers' deviation.", at_least=0, at_most=1e30, flag="corruption_stddev"
    )

    def tamper(self, update: Params, honest: Honest, key: Tensor) -> Params:
        return {
            name: self.stddev * xp.random.normal(update[name].shape, xp.random.fold_in(key, i))
            for i, name in enumerate(sorted(update))
        }


@register("ipm")
class InnerProduct(Corruption):
    """Inner-product manipulation (Xie et al., 2019): sends the honest mean, times −ε."""

    epsilon: float = setting(
        2.0, "ε; a large one turns the mean round, a small one hides.", at_least=0, at_most=1e30
    )

    sees_honest_updates: ClassVar[bool] = True

    def tamper(self, update: Params, honest: Honest, key: Tensor) -> Params:
        return trees.scale(honest.mean, -self.epsilon)


@register("alie")
class LittleIsEnough(Corruption):
    """A little is enough (Baruch et al., 2019): sends the honest mean, less z deviations.

    With f attackers among n clients, the paper's z is Φ⁻¹((n − f − s) / (n − f)), where
    s = ⌊n/2 + 1⌋ − f honest clients must lie further out. Here s is at least 1.
    """

    z: float | None = setting(
        None, "By default the paper's, for each round's numbers.", at_least=-1e6, at_most=1e6
    )

    sees_honest_updates: ClassVar[bool] = True

    def deviations(self, honest: Tensor, attackers: Tensor) -> Tensor:
        if self.z is not None:
            return self.z
        supporters = xp.maximum(xp.floor((honest + attackers) / 2 + 1) - attackers, 1)
        share = xp.divide_no_nan(honest - supporters, honest)
        return xp.where(honest > 1, xp.normal_quantile(share), 0)

    def tamper(self, update: Params, honest: Honest, key: Tensor) -> Params:
        z = self.deviations(honest.count, honest.attackers)
        return trees.subtract(honest.mean, trees.scale(honest.deviation, z))

    def objection(self, clients: int, attackers: int) -> str | None:
        supporters = max(clients // 2 + 1 - attackers, 1)
        if self.z is not None or 2 * supporters < clients - attackers:
            return None
        return (
            f"would do no harm: for {attackers} attackers among {clients} clients, its formula "
            "gives a z of 0 or less. Set --alie_z, for instance to 1.5."
        )
