"""Differential privacy, for clients or for examples."""

from fedopt.privacy.base import Privacy, Sampling, registry

get = registry.get
names = registry.names
register = registry.register

__all__ = ["Privacy", "Sampling", "get", "names", "register"]
