"""Schedules as functions of a round that may be a number or a tensor, and their flags."""

import logging
import numbers
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from absl import flags

from fedopt.backend import Tensor, tf
from fedopt.errors import FlagError
from fedopt.optimizer_utils import absl_flags
from fedopt.optimizer_utils.absl_flags import prefixed
from fedopt.schedules.base import Formula, Schedule, registry
from fedopt.settings import REQUIRED, Setting, settings_of

_log = logging.getLogger(__name__)

RateFn: TypeAlias = Callable[[Any], Any]
"""Gives a float for a number, and a float32 tensor for a tensor or a variable."""


def _is_number(round_num: Any) -> bool:
    return isinstance(round_num, numbers.Real | np.ndarray)


def _float(round_num: Tensor, dtype: Any) -> Tensor:
    return tf.cast(tf.convert_to_tensor(round_num), dtype)


def rate_fn(schedule: Schedule) -> RateFn:
    def rate(round_num: Any) -> Any:
        if _is_number(round_num):
            return float(schedule(round_num))
        if isinstance(schedule, Formula) and type(schedule).__call__ is Formula.__call__:
            return tf.cast(schedule.rate(_float(round_num, tf.float64), tf), tf.float32)
        # A user's schedule is plain Python, so the graph has to call back into it.
        called = tf.numpy_function(
            lambda index: np.float32(schedule(int(index))), [round_num], tf.float32, stateful=False
        )
        return tf.ensure_shape(called, [])

    return rate


def _decay(name: str, base_value: float, steps: int, rate: float, staircase: bool) -> RateFn:
    arguments = {"decay_steps": steps, "decay_rate": rate, "staircase": bool(staircase)}
    return rate_fn(registry.get(name, learning_rate=base_value, **arguments))


def exp_decay_schedule_builder(
    base_value: float, decay_steps: int, decay_rate: float, staircase: bool
) -> RateFn:
    """base_value · decay_rate^x, with x = round / decay_steps, floored for a staircase."""
    return _decay("exp_decay", base_value, decay_steps, decay_rate, staircase)


def inv_lin_schedule_builder(
    base_value: float, decay_steps: int, decay_rate: float, staircase: bool
) -> RateFn:
    """base_value / (1 + decay_rate · x), with x = round / decay_steps, floored for a staircase."""
    return _decay("inv_lin_decay", base_value, decay_steps, decay_rate, staircase)


def inv_sqrt_schedule_builder(
    base_value: float, decay_steps: int, decay_rate: float, staircase: bool
) -> RateFn:
    """base_value / √(1 + decay_rate · x), with x = round / decay_steps, floored for a staircase."""
    return _decay("inv_sqrt_decay", base_value, decay_steps, decay_rate, staircase)


def warmup_and_decay_schedule_builder(
    base_value: float, warmup_steps: int | None, decay_fn: RateFn
) -> RateFn:
    """Rises to `base_value` in `warmup_steps` rounds, then follows `decay_fn` from its start."""
    warmup = max(warmup_steps or 0, 0)

    def rate(round_num: Any) -> Any:
        if _is_number(round_num):
            if round_num < warmup:
                return float(base_value * (round_num + 1) / warmup)
            return decay_fn(round_num - warmup)
        r = _float(round_num, tf.float32)
        decayed = _float(decay_fn(tf.maximum(r - warmup, 0)), tf.float32)
        return tf.where(r < warmup, base_value * (r + 1) / max(warmup, 1), decayed)

    return rate


def _flag(prefix: str, field: str) -> str:
    return prefixed(prefix, field if field == "learning_rate" else f"lr_{field}")


def _shared_fields() -> dict[str, list[Setting]]:
    """Each field but the base rate, as every schedule that has it declares it."""
    fields = defaultdict(list)
    for schedule in registry:
        for field, spec in settings_of(registry[schedule]).items():
            fields[field].append(spec)
    del fields["learning_rate"]
    return fields


def define_lr_schedule_flags(prefix: str) -> None:
    """Defines `--PREFIX_lr_schedule` and the flags `--PREFIX_lr_*` that schedules share."""
    flags.DEFINE_enum(_flag(prefix, "schedule"), "constant", registry.names(), "The schedule.")
    for field, (spec, *others) in _shared_fields().items():
        agreed = spec.default is not REQUIRED and all(o.default == spec.default for o in others)
        absl_flags.define(_flag(prefix, field), spec, spec.default if agreed else None)
    if (rate_flag := _flag(prefix, "learning_rate")) not in flags.FLAGS:
        _log.warning("Schedules need --%s: call define_optimizer_flags(%r) too.", rate_flag, prefix)


def create_lr_schedule_from_flags(prefix: str) -> RateFn:
    """Reads and checks the flags once. The result maps a round, from 0, to its rate."""
    selector, rate_flag = _flag(prefix, "schedule"), _flag(prefix, "learning_rate")
    chosen = absl_flags.value_of(selector, f"define_lr_schedule_flags({prefix!r})")
    own = {field: _flag(prefix, field) for field in settings_of(registry[chosen])}
    if absl_flags.value_of(rate_flag, f"define_optimizer_flags({prefix!r})") is None:
        raise FlagError(rate_flag, "is required, as the base rate of the schedule.")
    for field in _shared_fields():
        if field not in own and absl_flags.is_set(name := _flag(prefix, field)):
            _log.warning("--%s is ignored, as --%s is %s.", name, selector, chosen)
    arguments = absl_flags.arguments(own)
    if "total_steps" in own and "total_steps" not in arguments:
        arguments |= absl_flags.arguments({"total_steps": "total_rounds"})
    with absl_flags.blaming(own):
        return rate_fn(registry.get(chosen, **arguments))
