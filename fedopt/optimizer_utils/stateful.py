"""Any optimizer as an object that updates variables, for ordinary training loops."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fedopt.backend import Tensor, tf
from fedopt.errors import InputError, SettingError, did_you_mean
from fedopt.optimizer_utils import saving
from fedopt.optimizer_utils.variable_state import Init, VariableState
from fedopt.optimizers.base import Optimizer, registry, scalar, without_autograph
from fedopt.optimizers.dummy import Dummy
from fedopt.optimizers.transforms import AdjustableTransforms, Transformed, Transforms
from fedopt.schedules.base import Schedule
from fedopt.settings import settings_of

_log = logging.getLogger(__name__)

_STRENGTHS = ("l2_strength", "clip_threshold", "lr_scale")
_NUMBERS = {name: settings_of(Transforms)[name] for name in _STRENGTHS}
_NUMBERS["learning_rate"] = settings_of(Schedule)["learning_rate"]
_COUNTS = ("steps", "clipped_steps", "skipped_steps")


def checked_rate(learning_rate: float) -> float:
    return _NUMBERS["learning_rate"].check(learning_rate)


def _checked(name: str, value: Any) -> Any:
    """A number in range, or else a tensor whose value is not known until its graph runs."""
    if tf.is_tensor(value) or hasattr(value, "__tf_tensor__"):
        if not tf.executing_eagerly():
            return scalar(value, tf.float64)
        value = tf.convert_to_tensor(value).numpy()
    return _NUMBERS[name].check(value)


def _number(name: str) -> Any:
    """A property that is kept in a variable, so that traced graphs see it change."""

    def read(self: "StatefulOptimizer") -> Any:
        variable = self._numbers[name]
        return float(variable) if tf.executing_eagerly() else variable.read_value()

    def write(self: "StatefulOptimizer", value: Any) -> None:
        value = _checked(name, value)
        if not isinstance(self._rule, Dummy):
            self._numbers[name].assign(value)

    return property(read, write, doc=_NUMBERS[name].help)


def _init(rule: Optimizer, skip_noisy: bool) -> Init:
    # Clipping may be switched on later, so its counter is there from the start.
    transformed = Transformed(rule, Transforms(clip_threshold=1, skip_noisy=skip_noisy))
    return lambda params: transformed.init(params) | {"steps": tf.zeros([], tf.int64)}


class StatefulOptimizer:
    """Applies an optimizer, given by name or as an object, to variables and keeps its state.

    `settings` are the optimizer's arguments, `l2_strength`, `clip_threshold`, `lr_scale` and
    `skip_noisy`.
    """

    learning_rate = _number("learning_rate")
    l2_strength = _number("l2_strength")
    clip_threshold = _number("clip_threshold")
    lr_scale = _number("lr_scale")

    def __init__(self, optimizer: str | Optimizer, learning_rate: Any, **settings: Any) -> None:
        around = {n: settings.pop(n, spec.default) for n, spec in settings_of(Transforms).items()}
        around["learning_rate"] = learning_rate
        if isinstance(optimizer, str):
            optimizer, settings = registry.get(optimizer, **settings), {}
        if not isinstance(optimizer, Optimizer):
            raise InputError(f"{optimizer!r} is neither a fedopt optimizer nor the name of one.")
        if taken := settings_of(type(optimizer)).keys() & {"optimizer", "skip_noisy", *_NUMBERS}:
            raise InputError(f"Rename {type(optimizer).__name__}.{min(taken)}: the name is taken.")
        self._rule, self._skip_noisy, self._is_traced = optimizer, False, False
        self._state = VariableState(_init(optimizer, False))
        numbers = {name: _checked(name, around.pop(name)) for name in _NUMBERS}
        if isinstance(optimizer, Dummy):
            numbers = {
                name: 1.0 if name == "learning_rate" else _NUMBERS[name].default for name in numbers
            }
        # As initial values, since `tf.function` never runs the trace that made its variables.
        self._numbers = {
            name: tf.Variable(value, trainable=False, dtype=tf.float64)
            for name, value in numbers.items()
        }
        self.set_config(around | settings)

    def __repr__(self) -> str:
        return f"<StatefulOptimizer of {self._rule}>"

    @without_autograph
    def build(self, variables: Iterable[Any]) -> None:
        """Makes the state for these variables now, and not at their first step."""
        is_first = not self._state.variables
        if self._state.add(variables) and is_first:
            for warning in self._rule.warnings(list(self._state.variables)):
                _log.warning("%s: %s", registry.name_of(self._rule), warning)

    @without_autograph
    def apply_gradients(self, grads_and_vars: Iterable[tuple[Tensor, Any]]) -> None:
        """Takes one step. A variable whose gradient is None is left alone, and so is its state."""
        pairs = list(grads_and_vars)
        if all(grad is None for grad, _ in pairs):
            raise InputError("No variable has a gradient. Does the loss depend on any of them?")
        self.build(variable for _, variable in pairs)
        grads, variables, names = {}, {}, self._state.names_by_id()
        for grad, variable in pairs:
            if (name := names[id(variable)]) in grads and grad is not None:
                raise InputError(f"{name} is given two gradients in one step. Add them up first.")
            if grad is not None:
                grads[name], variables[name] = grad, variable
        self._is_traced |= not tf.executing_eagerly()
        around = AdjustableTransforms(
            self.l2_strength, self.clip_threshold, self.lr_scale, self._skip_noisy
        )
        params, state = Transformed(self._rule, around).update(
            grads, self._state.read(variables), variables, self.learning_rate
        )
        self._state.write(state | {"steps": state["steps"] + 1})
        for name, variable in variables.items():
            constraint = getattr(variable, "constraint", None)
            variable.assign(constraint(params[name]) if constraint else params[name])

    @without_autograph
    def restart(self, learning_rate: Any = None) -> None:
        """Forgets every step so far. The settings stay, unless a new rate is given."""
        if not (tf.executing_eagerly() or self._state.variables):
            raise InputError("Inside tf.function, restart() needs build(variables) to come first.")
        if learning_rate is not None:
            self.learning_rate = learning_rate
        self._state.restart()

    def status(self) -> dict[str, float]:
        """The rate, and the steps since the start or `restart`: all, clipped and skipped."""
        return {"learning_rate": self.learning_rate} | {n: self._state.count(n) for n in _COUNTS}

    def get_config(self) -> dict[str, Any]:
        """Every setting, as JSON can hold it. `StatefulOptimizer(**config)` makes a fresh twin."""
        arguments = dataclasses.asdict(self._rule)
        return {
            "optimizer": registry.name_of(self._rule),
            "learning_rate": self.learning_rate,
            **{name: list(v) if isinstance(v, tuple) else v for name, v in arguments.items()},
            **{name: getattr(self, name) for name in _STRENGTHS},
            "skip_noisy": self._skip_noisy,
        }

    @without_autograph
    def set_config(self, config: Mapping[str, Any]) -> None:
        """Changes the settings that are given, or on an error none of them. The moments stay."""
        self._configure(config, None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the settings and all state to one file, which is never left half written."""
        saving.write(Path(path), self.get_config(), self._state.snapshot())

    def load(self, path: str | os.PathLike[str]) -> None:
        """Takes on the settings and the state that the same kind of optimizer saved."""
        self._configure(*saving.read(Path(path)))

    def _configure(self, config: Mapping[str, Any], snapshot: saving.SavedState | None) -> None:
        name, fields = registry.name_of(self._rule), settings_of(type(self._rule))
        if (other := config.get("optimizer", name)) != name:
            raise InputError(f"Those are the settings of {other}, but this optimizer is {name}.")
        known = ["optimizer", "skip_noisy", *_NUMBERS, *fields]
        for key in config.keys() - known:
            raise SettingError(key, f"is no setting of {name}.{did_you_mean(str(key), known)}")
        numbers = {key: _checked(key, config[key]) for key in _NUMBERS if key in config}
        rule = dataclasses.replace(self._rule, **{k: config[k] for k in fields if k in config})
        skip_noisy = Transforms(skip_noisy=config.get("skip_noisy", self._skip_noisy)).skip_noisy
        changes_rule = (rule, skip_noisy) != (self._rule, self._skip_noisy)
        if changes_rule and self._is_traced:
            raise InputError(
                "A tf.function has traced this optimizer, and would go on with the old settings. "
                f"Only {', '.join(_NUMBERS)} can change now; for the rest, make a new optimizer."
            )
        if snapshot is not None:
            self._state.restore(_init(rule, skip_noisy), snapshot)
        elif changes_rule:
            self._state.change_rule(_init(rule, skip_noisy))
        self._rule, self._skip_noisy = rule, skip_noisy
        for key, value in numbers.items():
            setattr(self, key, value)
