"""Optimizers as pairs of pure functions, for clients and the server alike."""

from fedopt.optimizers.base import (
    ElementwiseOptimizer,
    Optimizer,
    Step,
    average,
    filled,
    moments,
    registry,
    shrink,
    zeros,
)
from fedopt.optimizers.exclusions import DecayingOptimizer, LayerwiseOptimizer
from fedopt.optimizers.transforms import Transformed

get = registry.get
names = registry.names
register = registry.register

__all__ = [
    "DecayingOptimizer",
    "ElementwiseOptimizer",
    "LayerwiseOptimizer",
    "Optimizer",
    "Step",
    "Transformed",
    "average",
    "filled",
    "get",
    "moments",
    "names",
    "register",
    "shrink",
    "zeros",
]
