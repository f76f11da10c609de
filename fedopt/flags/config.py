"""A run's checked settings: the selected components, and nothing of the others."""

import dataclasses
import functools
import hashlib
import inspect
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedopt import plugins
from fedopt.data.io import hub
from fedopt.errors import FlagError, SettingError
from fedopt.flags import combinations, functions, modelling
from fedopt.flags.parts import Parts
from fedopt.flags.resolve import Resolved, resolve
from fedopt.flags.sections import CHOICES, SECTIONS, Choice, FlagGroup, ScheduleChoice
from fedopt.population.speeds import LOGNORMAL
from fedopt.population.topology import SHAPES
from fedopt.records.layout import RunFiles
from fedopt.registry import is_built_in
from fedopt.schedules.base import Schedule
from fedopt.schedules.constant import Constant
from fedopt.settings import REQUIRED, Setting, Settings, settings_of
from fedopt.tasks.pretrained import is_pretrained

PATH_FLAGS = (
    "data_path",
    "server_data_path",
    "initial_weights",
    "client_speeds",
    "topology",
    "partition_file_path",
)
"""Flags that name files. A run is known by the files' contents, so they may move."""
Entry = tuple[str, Any, Any]


@dataclass(frozen=True)
class Config(Parts):
    code: Mapping[str, str] = dataclasses.field(compare=False)
    """A digest of the user's code that the run uses, by the flag that selects it."""
    architecture: int = dataclasses.field(default=0, compare=False)
    """Which of --client_model is to be built."""
    width: float | None = dataclasses.field(default=None, compare=False)
    """Of the sub-model that is to be built, if the run has such."""

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> "Config":
        """Checks the flags that the user gave, by name, without a framework or any data."""
        resolved = resolve(flags)
        if unused := resolved.unused():
            raise unused[0]
        return cls.from_resolved(resolved)

    @classmethod
    def from_resolved(cls, resolved: Resolved) -> "Config":
        values = dict(resolved.values)
        parts: dict[str, Any] = {}
        for section in SECTIONS:
            if isinstance(section, ScheduleChoice):
                flag = section.attribute.replace("schedule", "total_steps")
                values.setdefault(flag, max(parts["training"].total_rounds, 1))
            parts[section.attribute] = _shared(section, resolved, values)
        training = parts["training"]
        if training.client_datasets_random_seed is None:
            seed = parts["dp_mechanism"].dp_seed if parts["dp_mechanism"].per_client else None
            seed = training.seed if seed is None else seed
            parts["training"] = dataclasses.replace(training, client_datasets_random_seed=seed)
        if "finetune_learning_rate" not in values:
            parts["personalization"] = _at_full_rate(
                parts["personalization"], parts["client_lr_schedule"]
            )
        code = dict(resolved.code)
        for flag in functions.FLAGS:
            if functions.names_one(flag, text := values.get(flag)):
                try:
                    functions.check(flag, text)
                except SettingError as error:
                    raise FlagError(flag, error.problem) from None
                code[flag] = functions.digest_of(flag, resolved.objects.get(flag, text))
        width = rule.server_width if (rule := parts["algorithm"].sub_models) else None
        config = cls(**parts, resolved=resolved, code=code, width=width)
        combinations.check(config)
        return config.named(config.name)

    def _entries(self, *, identifying: bool) -> list[Entry]:
        """The name, value and default of each flag that applies."""
        entries, known = [], self.resolved.parts
        for section in SECTIONS:
            if not identifying or isinstance(section, Choice) or section.identifies:
                part = getattr(self, section.attribute)
                key = section.attribute, identifying
                if key not in known or known[key][0] is not part:
                    found = self._entries_of(section, part, identifying)
                    known[key] = part, [e for e in found if self.resolved.is_logged(e[0])]
                entries += known[key][1]
        return entries

    def _entries_of(
        self, section: FlagGroup | Choice, part: Settings, identifying: bool
    ) -> Iterator[Entry]:
        if (
            isinstance(section, Choice)
            and self.resolved.table[section.attribute].section is section
        ):
            yield section.attribute, self.resolved.selected[section.attribute], section.default
        for name, spec in _fields(section, self.resolved).items():
            value, default = as_recorded(getattr(part, spec.name)), as_recorded(spec.default)
            if identifying and name == "backend":
                value = self.identifying_backend(value)
            if name == "client_batching":
                default = self.task.defaults.get(name, default)
            yield name, value, default

    def identifying_backend(self, backend: str | None) -> str | None:
        """To name the framework that a run has anyway makes no other experiment."""
        is_given = self.modelling.has_own_model or self.needs_torch
        return None if backend == "tensorflow" or is_given else backend

    def function(self, flag: str) -> Any:
        """What one of `functions.FLAGS` names, or None."""
        if flag in self.resolved.objects:
            return self.resolved.objects[flag]
        if not functions.names_one(flag, text := self.resolved.values.get(flag)):
            return None
        function = functions.named(flag, text)
        if functions.digest_of(flag, text) != self.code[flag]:
            raise FlagError(flag, "has been edited since this run was named. Run it again.")
        return function

    def model_function(self) -> Callable[..., Any] | None:
        """What builds the user's network, of this architecture and width."""
        build = self.function("model")
        if several := self.function("client_model"):
            build = functions.named("client_model", several)[self.architecture]
        if build is None or self.width is None:
            return build
        if "width" not in inspect.signature(build).parameters:
            raise FlagError(
                "model",
                f"must take the argument `width`, for {self.resolved.selected['algorithm']}: the "
                "share of each hidden layer's units to build, which is at most 1.",
            )
        return functools.partial(build, width=self.width)

    @property
    def needs_torch(self) -> bool:
        """Whether a flag is set that only PyTorch can serve."""
        is_own = self.client_optimizer.is_users
        return is_own or bool(self.code.keys() & {"data", "loss", "train_step", "evaluate"})

    @property
    def eval_batch_size(self) -> int:
        """A Dataset's items may be so large that only a training batch fits."""
        most = self.training.client_batch_size if self.modelling.data else math.inf
        return int(min(self.task.eval_batch_size, most))

    def flatten(self) -> dict[str, Any]:
        """Every flag that applies, with its value, as JSON can hold it."""
        return {name: value for name, value, _ in self._entries(identifying=False)}

    def plugin_roles(self) -> dict[str, str]:
        """The role in reports of each flag of a selected component that is not built in."""
        return {
            name: spec.role or choice.role
            for choice in CHOICES
            if not is_built_in(self.resolved.classes[choice.attribute])
            for name, spec in _fields(choice, self.resolved).items()
        }

    def portable(self) -> dict[str, Any]:
        """Flags that make this config again, from any working directory."""
        flags = {name: as_recorded(value) for name, value in self.resolved.given.items()}
        flags |= {name: _absolute(v) for name, v in flags.items() if is_path(name, v)}
        flags |= self.resolved.objects
        flags["root_output_dir"] = str(self.files.root)
        flags["plugin"] = [plugins.locate(plugin) for plugin in self.extensions.plugin]
        return flags

    def differences(self, earlier: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """(earlier, now) for each setting by which this is another experiment.

        A flag that the earlier settings lack is newer than they are, and counts as its default.
        """
        earlier = {**earlier, "backend": self.identifying_backend(earlier.get("backend"))}
        # A function is known by its code, wherever that lies.
        named = (flag for flag in self.code if functions.names_one(flag, earlier.get(flag)))
        known_by_contents = {*PATH_FLAGS, *named}
        if earlier.get("pretrained") and is_pretrained(self.task):
            known_by_contents |= {"pretrained", "pretrained_revision"}
        return {
            name: (earlier.get(name, default), value)
            for name, value, default in self._entries(identifying=True)
            if name not in known_by_contents and earlier.get(name, default) != value
        }

    @property
    def can_be_extended(self) -> bool:
        """Not if the noise is fitted to the number of rounds: more would overspend the budget."""
        return self.privacy.dp_target_epsilon is None

    @property
    def digest(self) -> str:
        """A hash of the experiment, `total_rounds` aside if it can be extended.

        Defaults are left out, so that a release with new flags gives the same names.
        """
        changed = {
            name: _absolute(value) if is_path(name, value) else value
            for name, value, default in self._entries(identifying=True)
            if value != default and not (name == "total_rounds" and self.can_be_extended)
        }
        if self.code:
            changed["the code"] = self.code
        return hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:10]

    @property
    def name(self) -> str:
        if self.output.experiment_name is not None:
            return self.output.experiment_name
        parts = ("task", "algorithm", "server_optimizer")
        return "_".join([*(self.resolved.selected[part] for part in parts), self.digest])

    def named(self, name: str) -> "Config":
        return dataclasses.replace(
            self, output=dataclasses.replace(self.output, experiment_name=name)
        )

    @property
    def files(self) -> RunFiles:
        return RunFiles(Path(self.output.root_output_dir).expanduser().absolute(), self.name)

    def fitted_to(self, population: int, largest_client: int = 0) -> "Config":
        """This config, with the cohort and the δ that the population allows."""
        config, wanted = self, self.training.clients_per_round
        if self.privacy.flag is not None:
            units = largest_client if self.privacy.per_example else population
            config = dataclasses.replace(config, dp_mechanism=self.privacy.fitted_to(units))
        is_everyone = self.algorithm.trains_everyone(self.resolved.values)
        if wanted <= population and not (is_everyone or self.protocol.is_serverless):
            return config
        if "clients_per_round" in self.resolved.given:
            raise FlagError(
                "clients_per_round",
                f"is {wanted}, but there are only {population} clients. Lower it.",
            )
        training = dataclasses.replace(self.training, clients_per_round=population)
        config = dataclasses.replace(config, training=training)
        combinations.check(config)
        return config


def _at_full_rate(own: modelling.Personalization, schedule: Schedule) -> modelling.Personalization:
    """A schedule's last rate may be 0, so fine-tuning takes the one at the end of its warmup."""
    warmup = getattr(schedule, "warmup", 0)
    if not own.finetune_epochs or (type(schedule) is Constant and not warmup):
        return own
    rate = max(schedule(warmup), schedule(max(warmup - 1, 0)))
    if not rate > 0:
        raise FlagError("finetune_learning_rate", "is required, as the client's rate starts at 0.")
    return dataclasses.replace(own, finetune_learning_rate=rate)


def as_recorded(value: Any) -> Any:
    """A setting as JSON gives it back."""
    return list(value) if isinstance(value, tuple) else value


def is_path(flag: str, value: Any) -> bool:
    """Some of these flags may also be a name, as --pretrained may be one on the hub."""
    if functions.names_one(flag, value):
        return True
    if (flag, value) == ("client_speeds", LOGNORMAL) or (flag == "topology" and value in SHAPES):
        return False
    return bool(value) and (flag in PATH_FLAGS or (flag == "pretrained" and hub.is_folder(value)))


def _absolute(path: Any) -> Any:
    if isinstance(path, list | tuple):
        return list(map(_absolute, path))
    return path if functions.is_label(path) else str(Path(path).expanduser().resolve())


def _fields(section: FlagGroup | Choice, resolved: Resolved) -> dict[str, Setting]:
    """The settings of a section as it is selected, by flag name."""
    if isinstance(section, FlagGroup):
        specs = {section.flag_name(spec): spec for spec in settings_of(section.settings).values()}
        # A plug-in's flag may hide one of ours, which then keeps its default.
        return {
            name: spec for name, spec in specs.items() if resolved.table[name].section is section
        }
    component, cls = resolved.selected[section.attribute], resolved.classes[section.attribute]
    specs = {section.flag_name(component, spec): spec for spec in settings_of(cls).values()}
    return {
        name: spec
        for name, spec in specs.items()
        if (section, component) in resolved.table[name].owners
    }


def _shared(section: FlagGroup | Choice, resolved: Resolved, values: Mapping[str, Any]) -> Settings:
    known, name = resolved.parts, section.attribute
    if name not in known:
        known[name] = tuple(_fields(section, resolved))
    key = name, repr([values.get(flag) for flag in known[name]])
    if key not in known:
        known[key] = _build(section, resolved, values)
    return known[key]


def _build(section: FlagGroup | Choice, resolved: Resolved, values: Mapping[str, Any]) -> Settings:
    fields = _fields(section, resolved)
    cls = (
        section.settings if isinstance(section, FlagGroup) else resolved.classes[section.attribute]
    )
    for name, spec in fields.items():
        is_rate = isinstance(section, ScheduleChoice) and spec.name == "learning_rate"
        if name not in values and (spec.default is REQUIRED or is_rate):
            cause = name.replace("learning_rate", "optimizer") if is_rate else section.attribute
            raise FlagError(name, f"is required, as --{cause} is {resolved.selected[cause]}.")
    try:
        return cls(**{spec.name: values[name] for name, spec in fields.items() if name in values})
    except SettingError as error:
        names = (name for name, spec in fields.items() if spec.name == error.name)
        raise FlagError(next(names, error.name), error.problem) from None
