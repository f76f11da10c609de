"""The name under which copies of release 0.1.0's SGD import `xp.scaled`."""

from fedopt.xp import scaled

__all__ = ["scaled"]
