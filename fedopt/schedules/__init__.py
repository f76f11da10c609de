"""Learning rates as functions of the round's index, from 0."""

from fedopt.schedules.base import Formula, Number, Schedule, WarmupSchedule, registry, total_steps

get = registry.get
names = registry.names
register = registry.register

__all__ = [
    "Formula",
    "Number",
    "Schedule",
    "WarmupSchedule",
    "get",
    "names",
    "register",
    "total_steps",
]
