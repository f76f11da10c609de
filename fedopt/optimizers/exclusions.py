"""Lists of regular expressions that exempt parameters, by name, from part of a rule."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from fedopt import xp
from fedopt.backend import Tensor
from fedopt.errors import SettingError
from fedopt.optimizers.base import ElementwiseOptimizer
from fedopt.settings import setting, settings_of

_NAMES_SHOWN = 12


def _matches(patterns: Collection[str] | None, name: str) -> bool:
    # TensorFlow's ":0" is no part of the name, so that `kernel$` finds `dense/kernel:0`.
    bare = re.sub(r":\d+$", "", name)
    return any(re.search(pattern, bare) for pattern in patterns or ())


@dataclass(frozen=True)
class DecayingOptimizer(ElementwiseOptimizer):
    """An optimizer with a weight decay of its own."""

    exclude_from_weight_decay: tuple[str, ...] | None = setting(
        None, "A regular expression; parameters whose name holds it do not decay."
    )

    def _patterns(self) -> Iterator[tuple[str, str]]:
        for field in settings_of(type(self)):
            if field.startswith("exclude_from_"):
                yield from ((field, pattern) for pattern in getattr(self, field) or ())

    def validate(self) -> None:
        for field, pattern in self._patterns():
            if not pattern:
                raise SettingError(field, "is empty, and so matches every name. For that, use '.'.")
            try:
                re.compile(pattern)
            except re.error as error:
                problem = f"is {pattern!r}, which is no regular expression: {error}."
                raise SettingError(field, problem) from None

    def unmatched_fields(self, names: Collection[str]) -> list[str]:
        """Those that are set, and exclude none of these parameters."""
        fields = dict.fromkeys(field for field, _ in self._patterns())
        return [f for f in fields if not any(_matches(getattr(self, f), name) for name in names)]

    def warnings(self, names: Collection[str]) -> list[str]:
        shown = ", ".join(list(names)[:_NAMES_SHOWN])
        if len(names) > _NAMES_SHOWN:
            shown += f" and {len(names) - _NAMES_SHOWN} more"
        return [
            f"{field} has {pattern!r}, which matches no parameter. They are {shown}."
            for field, pattern in self._patterns()
            if not any(_matches([pattern], name) for name in names)
        ]

    def decayed(self, direction: Tensor, rate: float, param: Tensor, name: str) -> Tensor:
        """`direction` plus the decay term, for a parameter that has one."""
        if not rate or _matches(self.exclude_from_weight_decay, name):
            return direction
        return direction + rate * param


@dataclass(frozen=True)
class LayerwiseOptimizer(DecayingOptimizer):
    """An optimizer that sizes each parameter's step by that parameter's norm."""

    exclude_from_layer_adaptation: tuple[str, ...] | None = setting(
        None, "Likewise, for a trust ratio of 1; by default those that do not decay."
    )

    def adapted(self, direction: Tensor, param: Tensor, name: str, epsilon: float = 0) -> Tensor:
        """`direction` times the trust ratio, which is 1 where either norm is 0."""
        if _matches(self.exclude_from_layer_adaptation or self.exclude_from_weight_decay, name):
            return direction
        size, length = (xp.sqrt(xp.sum(xp.square(x))) for x in (param, direction))
        defined = (size > 0) & (length > 0)
        return xp.where(defined, size / (length + epsilon), xp.ones_like(size)) * direction
