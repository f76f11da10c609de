"""--evaluate: the user's function of the module and a split's batches."""

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fedopt.backend import Params
from fedopt.engines.base import Scoring
from fedopt.errors import FedoptError, FlagError, cause_of
from fedopt.interop import TorchModel
from fedopt.metrics import base_of
from fedopt.models.base import Model
from fedopt.models.wrappers import innermost
from fedopt.records.metrics import RESERVED_NAMES
from fedopt.tasks.base import Examples

_OF_A_CLIENT = ("client_id", "corrupted", "times_started", "updates_used", "epsilon")
_USUAL_ERRORS = (
    ValueError,
    TypeError,
    RuntimeError,
    ZeroDivisionError,
    LookupError,
    AttributeError,
)


class UsersMetrics:
    def __init__(
        self,
        function: Callable[..., Any],
        model: Model,
        scoring: Scoring,
        batch_size: int,
        taken: Sequence[str],
    ) -> None:
        if not isinstance(inner := innermost(model), TorchModel):
            raise FlagError("evaluate", "takes a PyTorch module. Name one with --model.")
        self._function, self._model, self._inner = function, model, inner
        self._scoring, self._batch_size, self._taken = scoring, batch_size, taken

    def of(self, weights: Params, examples: Callable[[], Iterable[Examples]]) -> dict[str, float]:
        """For a function that `Scoring.map` calls."""
        from fedopt.interop.script import UsersBatches

        def call(whole: Params) -> Any:
            batches = UsersBatches(self._model, examples, self._batch_size)
            return self._function(self._inner.module_with(whole), batches)

        try:
            found = self._scoring.call(call, weights)
        except FedoptError:
            raise
        except _USUAL_ERRORS as error:
            raise FlagError(
                "evaluate", f"raises {type(error).__name__}: {cause_of(error)}"
            ) from error
        if not isinstance(found, Mapping):
            raise FlagError(
                "evaluate", f"must return a dict of numbers, not {type(found).__name__}."
            )
        return {self._checked(name): _number(name, value) for name, value in found.items()}

    def _checked(self, name: Any) -> str:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w@.-]*", name):
            problem = "A name has letters, digits and _ @ . - and begins with a letter."
            raise FlagError("evaluate", f"returns {name!r}. {problem}")
        ours = (*RESERVED_NAMES, *_OF_A_CLIENT, *self._scoring.scorer.names, *self._taken)
        if name in ours or base_of(name) in ours:
            raise FlagError("evaluate", f"returns {name!r}, a column that fedopt fills. Rename it.")
        return name


def _number(name: str, value: Any) -> float:
    number = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(number, numbers.Real):
        raise FlagError("evaluate", f"returns a {type(value).__name__} for {name!r}, not a number.")
    return float(number)


def mean_over(clients: Sequence[tuple[float, Mapping[str, float]]]) -> dict[str, float]:
    """Weighted by their examples. One without a value, as for an AUC of one class, has no say."""
    means = {}
    for name in {name: None for _, own in clients for name in own}:
        known = [(n, own[name]) for n, own in clients if not math.isnan(own.get(name, math.nan))]
        total = sum(n for n, _ in known)
        means[name] = sum(n * value for n, value in known) / total if total else math.nan
    return means
