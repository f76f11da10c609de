"""The parts of a `Config`, and how each one's fields are named as flags."""

from dataclasses import dataclass

from fedopt import aggregators, algorithms, optimizers, privacy, protocols, schedules, tasks
from fedopt.aggregators import compression, premix
from fedopt.aggregators.clipping import Clipping
from fedopt.data import partitions
from fedopt.data.settings import DataSettings
from fedopt.engines.settings import ExecutionSettings
from fedopt.flags.general import Extensions, Monitoring, Output, Statistics, Training
from fedopt.flags.modelling import Modelling, Personalization
from fedopt.optimizers.transforms import Transforms
from fedopt.population import corruption, selection
from fedopt.population.speeds import Speeds
from fedopt.protocols.cohorts import Behaviour
from fedopt.registry import Registry
from fedopt.settings import Role, Setting, Settings

SIDES = ("client", "server")


@dataclass(frozen=True)
class FlagGroup:
    """Settings that every run has."""

    attribute: str
    title: str
    settings: type[Settings]
    prefix: str = ""
    identifies: bool = True
    """Whether other values make another experiment."""
    role: Role = "tuning"
    """In reports, for the settings that declare none."""

    def flag_name(self, spec: Setting) -> str:
        return spec.flag or self.prefix + spec.name


@dataclass(frozen=True)
class Choice:
    """A flag, named like the attribute, that selects a component."""

    attribute: str
    title: str
    registry: Registry
    default: str
    help: str
    pattern: str = "{component}_{field}"
    role: Role = "tuning"
    """In reports, for the selecting flag and for the settings that declare none."""

    def flag_name(self, component: str, spec: Setting) -> str:
        return spec.flag or self.pattern.format(component=component, field=spec.name)


@dataclass(frozen=True)
class ScheduleChoice(Choice):
    """Schedules share their flags, and the base rate has a name of its own."""

    def flag_name(self, component: str, spec: Setting) -> str:
        if spec.name == "learning_rate":
            return self.attribute.replace("lr_schedule", spec.name)
        return super().flag_name(component, spec)


def _side(side: str) -> tuple[FlagGroup | Choice, ...]:
    title = f"The {side}'s optimizer"
    return (
        Choice(
            f"{side}_optimizer",
            title,
            optimizers.base.registry,
            "sgd",
            f"Any but sgd needs --{side}_learning_rate.",
            f"{side}_{{component}}_{{field}}",
        ),
        ScheduleChoice(
            f"{side}_lr_schedule",
            title,
            schedules.base.registry,
            "constant",
            "How the rate changes from round to round.",
            f"{side}_lr_{{field}}",
        ),
        FlagGroup(f"{side}_transforms", title, Transforms, f"{side}_"),
    )


_DATA, _METHOD, _FILES = "Task and data", "Algorithm and aggregation", "Files and extensions"
_PRIVACY = "Clipping and differential privacy"
_TIME, _BEHAVIOUR = "Selection and simulated time", "Unreliable and corrupted clients"

SECTIONS: tuple[FlagGroup | Choice, ...] = (
    Choice("task", _DATA, tasks.base.registry, "digits", "What to learn.", role="scenario"),
    FlagGroup("data", _DATA, DataSettings, role="scenario"),
    Choice(
        "partition",
        _DATA,
        partitions.registry,
        "natural",
        "How examples become clients.",
        "partition_{component}_{field}",
        role="scenario",
    ),
    FlagGroup("modelling", "Model", Modelling, role="scenario"),
    FlagGroup("training", "Training", Training),
    *_side("client"),
    *_side("server"),
    Choice("algorithm", _METHOD, algorithms.base.registry, "fedavg", "What a round computes."),
    Choice("aggregator", _METHOD, aggregators.base.registry, "mean", "How updates are combined."),
    Choice(
        "premix",
        _METHOD,
        premix.registry,
        "none",
        "How updates are mixed before a robust aggregator.",
        "premix_{field}",
    ),
    Choice(
        "compression",
        _METHOD,
        compression.registry,
        "none",
        "How clients encode their updates.",
        "compression_{field}",
    ),
    FlagGroup("feedback", _METHOD, compression.Feedback),
    FlagGroup("statistics", _METHOD, Statistics),
    FlagGroup("personalization", _METHOD, Personalization),
    FlagGroup("clipping", _PRIVACY, Clipping),
    Choice(
        "dp_mechanism",
        _PRIVACY,
        privacy.registry,
        "gaussian",
        "How private cohorts are drawn, and their updates noised.",
        "dp_{field}",
        role="method",
    ),
    Choice("selection", _TIME, selection.registry, "uniform", "Which clients are asked to train."),
    Choice("protocol", _TIME, protocols.base.registry, "sync", "When the server steps."),
    FlagGroup("speeds", _TIME, Speeds, role="scenario"),
    FlagGroup("behaviour", _BEHAVIOUR, Behaviour, role="scenario"),
    Choice(
        "corruption",
        _BEHAVIOUR,
        corruption.registry,
        "flip_sign",
        "What corrupted clients do to their updates, or their rows.",
        role="scenario",
    ),
    FlagGroup("monitoring", "Evaluation and checkpoints", Monitoring, role="ignored"),
    FlagGroup("output", _FILES, Output, identifies=False),
    FlagGroup("extensions", _FILES, Extensions, identifies=False),
    FlagGroup("execution", "Where it runs", ExecutionSettings, identifies=False),
)
CHOICES = tuple(section for section in SECTIONS if isinstance(section, Choice))
