"""Ways to combine the clients' updates into one."""

from fedopt.aggregators.base import Aggregate, Aggregator, registry
from fedopt.aggregators.cohort import (
    BYTES_PER_PAIR,
    CohortAggregator,
    as_vector,
    combined,
    squared_distances,
)
from fedopt.aggregators.premix import Premix

get = registry.get
names = registry.names
register = registry.register

__all__ = [
    "BYTES_PER_PAIR",
    "Aggregate",
    "Aggregator",
    "CohortAggregator",
    "Premix",
    "as_vector",
    "combined",
    "get",
    "names",
    "register",
    "squared_distances",
]
