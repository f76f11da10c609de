"""User-level differential privacy. A mechanism samples, adds noise and accounts for it."""

from fedopt.privacy.base import Privacy, Sampling, registry

get = registry.get
names = registry.names
register = registry.register

__all__ = ["Privacy", "Sampling", "get", "names", "register"]
