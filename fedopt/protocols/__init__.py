"""Protocols: who trains from which model, and when the server steps."""

from fedopt.protocols.base import Partners, Protocol, registry
from fedopt.protocols.federation import Federation
from fedopt.rounds.loader import Job

get = registry.get
names = registry.names
register = registry.register

__all__ = ["Federation", "Job", "Partners", "Protocol", "get", "names", "register"]
