import logging
from typing import Any

from fedopt.experiment.loop import execute
from fedopt.flags.config import Config
from fedopt.flags.sections import CHOICES
from fedopt.records.result import Result

_log = logging.getLogger(__name__)


def run(**flags: Any) -> Result:
    """Runs one experiment, as `fedopt run` does. The arguments are its flags.

    A component may be given as an object in place of its name. Bad input raises `InputError`.
    A run that diverges returns with that as its `status`.
    """
    result = execute(Config.from_flags(flags))
    if result.status == "diverged":
        _log.warning("%s diverged: %s.", result.name, result.reason)
    return Result(result.folder, _objects_among(flags))


def _objects_among(flags: dict[str, Any]) -> dict[str, Any]:
    names = flags.keys() & {"model", *(choice.attribute for choice in CHOICES)}
    return {name: flags[name] for name in names if not isinstance(flags[name], str | None)}
