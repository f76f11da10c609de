"""Group normalization of the feature maps that `xp.nn.stem` gives."""

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.xp.nn import EPSILON, GROUPS

__all__ = ["EPSILON", "GROUPS", "group_norm"]


def group_norm(params: Params, name: str, x: Tensor) -> Tensor:
    return xp.nn.group_norm(x, params[f"{name}/gamma"], params[f"{name}/beta"])
