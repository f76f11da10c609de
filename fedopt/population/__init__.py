"""Who takes part, how fast they are, and what the corrupted do."""

from fedopt.population import corruption, selection
from fedopt.population.corruption import Corruption, Honest, Poison, Victim
from fedopt.population.selection import Call, Population, Selection

__all__ = [
    "Call",
    "Corruption",
    "Honest",
    "Poison",
    "Population",
    "Selection",
    "Victim",
    "corruption",
    "selection",
]
