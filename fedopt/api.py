"""`fedopt run`, as a function."""

import contextlib
import inspect
import logging
from collections.abc import Callable
from typing import Any

from fedopt.errors import InputError
from fedopt.experiment.build import in_memory
from fedopt.experiment.loop import execute
from fedopt.experiment.progress import ProgressDisplay, is_in_notebook
from fedopt.experiment.storage import stored
from fedopt.experiment.training import Observer
from fedopt.flags import functions
from fedopt.flags.sections import CHOICES
from fedopt.records.metrics import Row
from fedopt.result import Result

_log = logging.getLogger(__name__)


def run(
    *,
    data: Any = None,
    on_round: Callable[..., object] | None = None,
    progress: bool | None = None,
    **flags: Any,
) -> Result:
    """Runs one experiment, as `fedopt run` does. With no arguments: FedAvg on handwritten digits.

    The run is saved as it goes. The same call again resumes it after an interrupt or a crash, or
    returns at once if it is done; a higher `total_rounds` extends it.

    Args:
        data: What `fedopt.data.from_torch` gives, or a function that returns that. Or a table for
            `task="tabular"` or `"text"`: a DataFrame, or a Hugging Face `Dataset` or `DatasetDict`.
        on_round: Is called with each new round's row of `Result.metrics`, as a dict. Round 0 only
            evaluates, and the last row has the `test/*` columns too. If it has a second parameter,
            that gets the `Running` run, with its weights and a way to end it.
        progress: Whether to show how the run goes; by default only in a notebook.
        **flags: Any flag of `fedopt run --help`, or of a component in `fedopt list`. The commonest:

            - What is learnt: `task`, `data_path`, `partition`, `num_clients`, `model`.
            - The method: `algorithm`, `client_optimizer`, `client_learning_rate`,
              `server_optimizer`, `server_learning_rate`, `aggregator`.
            - How long: `total_rounds`, `clients_per_round`, `client_epochs_per_round`,
              `client_batch_size`, `seed`.
            - Where it is saved: `root_output_dir`, `experiment_name`.
            - A stored run: `resume`, its folder or its `Result`; and `restart`.

            Some take more than a command line can give. `model` may be a function that returns a
            `torch.nn.Module` or a Keras model; `initial_weights`, a `Result` or a dict of arrays
            such as a `state_dict()`; and a component, an object in place of its name.

    Returns:
        The run, with its `metrics`, `params`, `predict` and `export`. One that diverges returns
        too, with that as its `status`.

    Raises:
        InputError: For a flag that is unknown, out of range or unused, for data that cannot be
            read, or if `experiment_name` holds another experiment.

    Example:
        >>> result = fedopt.run(
        ...     data=patients,
        ...     task="tabular",
        ...     tabular_label_column="outcome",
        ...     tabular_client_column="hospital",
        ...     server_optimizer="adam",
        ...     server_learning_rate=0.01,
        ...     total_rounds=50,
        ... )
        >>> result.metrics.plot(x="round_num", y="eval/accuracy")
        >>> result.predict(new_patients)
    """
    if on_round is not None and not callable(on_round):
        raise InputError(f"on_round= must be a function, not a {type(on_round).__name__}.")
    if isinstance(flags.get("resume"), Result):
        flags = flags["resume"].objects | flags
    if functions.is_object("data", data) or (isinstance(data, str) and ".py:" in data):
        flags, data = flags | {"data": data}, None
    is_shown = is_in_notebook() if progress is None else progress
    with in_memory.as_flags(data, flags) as given, contextlib.closing(ProgressDisplay()) as shown:
        config, start = stored.asked(given)
        observers: list[Observer] = [shown] if is_shown else []
        observers += [_Callback(on_round)] if on_round else []
        try:
            result = execute(config, *observers, start=start)
        except KeyboardInterrupt as stop:
            again = "The same call, without restart=," if start.restart else "The same call"
            stop.add_note(f"The finished rounds are saved. {again} goes on from there.")
            raise
    if result.status == "diverged":
        _log.warning("%s diverged: %s.", result.name, result.reason)
    return Result(result.folder, _objects_among(flags))


def _objects_among(flags: dict[str, Any]) -> dict[str, Any]:
    names = flags.keys() & {*functions.FLAGS, *(choice.attribute for choice in CHOICES)}
    texts = {n for n in names if all(isinstance(v, str | None) for v in functions.each(flags[n]))}
    return {name: flags[name] for name in names - texts}


class _Callback(Observer):
    def __init__(self, on_round: Callable[..., object]) -> None:
        self._on_round = on_round
        try:
            parameters = inspect.signature(on_round).parameters.values()
        except (TypeError, ValueError):  # Some built-in functions do not say.
            parameters = {}.values()
        required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        self._takes_run = len(required) == 2

    def finished_round(self, row: Row) -> None:
        self._on_round(dict(row), *[self.running] * self._takes_run)
