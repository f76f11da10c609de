"""Who takes part, how fast they are, when the server steps, and what the corrupted do."""

from fedopt.population import corruption, protocols, selection
from fedopt.population.corruption import Corruption, Honest, Poison, Victim
from fedopt.population.protocols import Protocol
from fedopt.population.selection import Call, Population, Selection

__all__ = [
    "Call",
    "Corruption",
    "Honest",
    "Poison",
    "Population",
    "Protocol",
    "Selection",
    "Victim",
    "corruption",
    "protocols",
    "selection",
]
