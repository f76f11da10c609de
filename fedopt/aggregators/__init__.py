"""Ways to combine the clients' updates into one."""

from fedopt.aggregators.base import Aggregate, Aggregator, registry
from fedopt.aggregators.cohort import CohortAggregator
from fedopt.aggregators.premix import Premix

get = registry.get
names = registry.names
register = registry.register

__all__ = ["Aggregate", "Aggregator", "CohortAggregator", "Premix", "get", "names", "register"]
