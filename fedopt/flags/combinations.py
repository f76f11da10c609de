"""Refuses components that are each sound, but have no meaning together."""

import functools

from fedopt import backend
from fedopt.aggregators.premix import Unmixed
from fedopt.errors import FlagError
from fedopt.flags import hooks
from fedopt.flags.parts import Parts
from fedopt.protocols.base import Partners
from fedopt.registry import is_built_in


def check(config: Parts) -> None:
    selected = config.resolved.selected
    for cls in (*config.resolved.classes.values(), *map(type, config.algorithm.preliminaries())):
        if not is_built_in(cls):
            hooks.check(cls)
    objections = {
        "algorithm": config.algorithm.objection(
            config.client_transforms.around(config.client_optimizer),
            config.server_transforms.around(config.server_optimizer),
        ),
        "protocol": _of_protocol(config),
        "selection": _of_selection(config),
        "premix": _of_premix(config),
        "aggregator": _of_aggregator(config),
    }
    for flag, objection in objections.items():
        if objection:
            raise FlagError(flag, f"is {selected[flag]}, which {objection}")
    _check_classes(config)
    _check_backend(config)
    _check_script(config)
    _check_corruption(config)
    _check_format(config)
    _check_server_rows(config)
    _check_groups(config)
    _check_tff(config)
    _check_privacy(config)


def _check_privacy(config: Parts) -> None:
    if (coverage := config.coverage) is None:
        return
    if config.privacy.per_example:
        finetunes = config.personalization.finetune_epochs > 0
        coverage.check_steps(config.algorithm, config.clipping, config.selection, finetunes)
    else:
        feeds_back = config.feedback.compression_error_feedback
        coverage.check_aggregation(config.algorithm, config.aggregator, config.clipping, feeds_back)
        coverage.check_population(
            config.protocol.privacy_objection(_flag(config, "protocol")),
            config.selection,
            config.attack,
        )
    coverage.check_preprocessing(config.task.fits_to_data)


def _flag(config: Parts, name: str) -> str:
    return f"--{name}={config.resolved.selected[name]}"


def _of_protocol(config: Parts) -> str | None:
    partners = Partners(
        *(config.algorithm, config.aggregator, config.selection, config.attack),
        has_clock=config.speeds.has_clock,
        uses_tff=config.execution.engine == "tff",
        flag=functools.partial(_flag, config),
    )
    return config.protocol.objection(partners)


def _of_selection(config: Parts) -> str | None:
    if config.selection.uses_losses and not config.algorithm.has_shared_model:
        return f"ranks by the shared model's loss, and {_flag(config, 'algorithm')} has none."
    return None


def _of_premix(config: Parts) -> str | None:
    if isinstance(config.premix, Unmixed) or config.aggregator.holds_cohort:
        clients = config.protocol.compared(config.training.clients_per_round)
        return None if clients is None else config.premix.objection(clients)
    return (
        f"goes before an aggregator that holds the whole cohort, and {_flag(config, 'aggregator')} "
        "does not. Set one such as median."
    )


def _of_aggregator(config: Parts) -> str | None:
    if (clients := config.protocol.compared(config.training.clients_per_round)) is None:
        return None
    passed_on = config.premix.passed_on(clients)
    objection = config.aggregator.objection(passed_on)
    if objection and passed_on != clients:
        return f"{objection} ({_flag(config, 'premix')} makes {passed_on} of {clients}.)"
    return objection


def _check_corruption(config: Parts) -> None:
    if config.attack is None:
        return
    name = config.resolved.selected["corruption"]
    if config.attack.changes_updates and not config.algorithm.uses_aggregator:
        raise FlagError(
            "corruption",
            f"is {name}, but {_flag(config, 'algorithm')} sends no update to corrupt. "
            "Use flip_labels.",
        )
    if not config.attack.sees_honest_updates:
        return
    if config.training.clients_per_round == 1:
        raise FlagError(
            "corruption",
            f"is {name}, which works from the honest updates of the same round, but each round "
            "has a single update. Use flip_sign, or sync or fedbuff with more --clients_per_round.",
        )
    if config.execution.engine == "tff":
        raise FlagError(
            "corruption",
            f"is {name}, whose clients wait to see the honest updates, but --engine=tff trains "
            "all at once. Drop one.",
        )


def _check_server_rows(config: Parts) -> None:
    data, selected = config.data, config.resolved.selected
    if config.server_rows is None:
        if data.server_data_path:
            raise FlagError(
                "server_data_path",
                "is set, but nothing uses the server's rows, as --aggregator=fltrust and "
                "--algorithm=feddf do. Drop it.",
            )
        return
    flag = "algorithm" if config.algorithm.server_rows else "aggregator"
    lack = None
    if not (data.server_examples or data.server_data_path):
        lack = "needs rows on the server. Set --server_examples or --server_data_path."
    elif config.protocol.averages_only:
        lack = f"needs one server with rows, unlike {_flag(config, 'protocol')}. Drop one."
    elif config.server_rows == "labelled" and config.personalization.personal_weights:
        lack = "has the server train, and it lacks the clients' --personal_weights. Drop one."
    if lack:
        raise FlagError(flag, f"is {selected[flag]}, which {lack}")


def _check_groups(config: Parts) -> None:
    """Of clients with different architectures or widths."""
    algorithm, attack = config.algorithm, config.attack
    if config.modelling.client_model and not algorithm.mixes_architectures:
        raise FlagError(
            "client_model",
            f"is set, but {_flag(config, 'algorithm')} needs one model for all clients. Use "
            "local, fedproto or feddistill.",
        )
    if config.task.lora_ranks:
        flag, said = "lora_aggregation", "is svd, which gives the clients new factors in each round"
    elif algorithm.sub_models:
        flag, said = (
            "algorithm",
            f"is {config.resolved.selected['algorithm']}, whose clients differ",
        )
    elif config.modelling.client_model:
        flag, said = "client_model", "is set, so the clients differ"
    else:
        return
    obstacles = {
        "--executor=ray": config.execution.executor == "ray",
        "--engine=tff": config.execution.engine == "tff",
        "--initial_weights": flag == "client_model" and config.training.initial_weights is not None,
    }
    if flag != "client_model":
        obstacles |= {
            _flag(config, "aggregator"): not config.aggregator.is_mean,
            _flag(config, "corruption"): attack is not None and attack.sees_honest_updates,
            "--clip_quantile": config.clipping.clip_quantile is not None,
            "--compression_error_feedback": config.feedback.compression_error_feedback,
            "--keep_client_optimizer_state": config.training.keep_client_optimizer_state,
            "--personal_weights": bool(config.personalization.personal_weights),
            "--finetune_epochs": flag == "algorithm" and config.personalization.finetune_epochs > 0,
        }
    if flag == "lora_aggregation":
        is_plain = algorithm.takes_local_steps and not (
            algorithm.has_memory() or algorithm.is_personal
        )
        obstacles |= {
            _flag(config, "algorithm"): algorithm.has_server_rule or not is_plain,
            _flag(config, "protocol"): config.resolved.selected["protocol"] != "sync",
            "--dp_unit=client": config.privacy.per_client,
        }
    for obstacle in filter(obstacles.get, obstacles):
        raise FlagError(flag, f"{said}, and {obstacle} needs one lasting model for all. Drop one.")


def _check_tff(config: Parts) -> None:
    obstacles = {
        "rows on the server": config.server_rows is not None,
        "way to gather the replies": config.algorithm.gathers_replies,
        "--dp_unit=example": config.privacy.per_example,
    }
    if config.execution.engine == "tff":
        for lack in filter(obstacles.get, obstacles):
            raise FlagError("engine", f"is tff, which has no {lack}. Drop it.")


def _check_format(config: Parts) -> None:
    if config.monitoring.metrics_format != "reference":
        return
    if config.speeds.has_clock:
        raise FlagError(
            "metrics_format", "is reference, which has no column for the clock. Drop it."
        )
    if config.attack is not None and config.attack.has_trigger:
        raise FlagError(
            "metrics_format", "is reference, which has no column for a backdoor's success. Drop it."
        )


def _check_classes(config: Parts) -> None:
    if (names := config.monitoring.generation_metrics) and not config.task.generates:
        raise FlagError(
            "metrics", f"has {names[0]}, which scores answers, so it needs prompts or chats."
        )
    if config.task.label is not None:
        return
    selected = config.resolved.selected
    lack = f"--task={selected['task']} has no classes"
    if config.attack is not None and config.attack.needs_classes:
        raise FlagError("corruption", f"is {selected['corruption']}, but {lack} to change.")
    if config.algorithm.uses_label_counts:
        raise FlagError(
            "algorithm", f"is {selected['algorithm']}, which counts labels, but {lack}."
        )
    if config.algorithm.uses_classes:
        raise FlagError("algorithm", f"is {selected['algorithm']}, for classifiers, but {lack}.")
    if config.monitoring.class_metrics:
        raise FlagError("metrics", f"is for classifiers, but {lack}.")


def _check_backend(config: Parts) -> None:
    if config.modelling.backend == "torch":
        if config.execution.engine == "tff":
            raise FlagError(
                "backend", "is torch, but --engine=tff runs TensorFlow alone. Drop one."
            )
        backend.require("torch")


def _check_script(config: Parts) -> None:
    flags, algorithm = config.modelling, config.algorithm
    if config.resolved.selected["task"] == "dataset" and not (flags.data and flags.has_own_model):
        lacking = "model" if flags.data else "data"
        raise FlagError(lacking, "is required: a run on Datasets needs both --data and --model.")
    own = [name for name in ("data", "loss", "train_step", "evaluate") if getattr(flags, name)]
    own += ["client_optimizer"] if config.client_optimizer.is_users else []
    if own and (flags.backend == "tensorflow" or config.execution.engine == "tff"):
        raise FlagError(own[0], "is for PyTorch, so TensorFlow cannot run it. Drop one.")
    reads_outputs = algorithm.uses_label_counts or algorithm.uses_classes
    if flags.train_step and (reads_outputs or config.monitoring.metrics):
        needs = "--metrics" if config.monitoring.metrics else _flag(config, "algorithm")
        raise FlagError(
            "train_step", f"gives only a loss, but {needs} needs the outputs. Use --loss."
        )
    if (flags.data or flags.train_step) and config.attack and config.attack.has_trigger:
        raise FlagError(
            "corruption", "puts a trigger into arrays, which --data and --train_step do not show."
        )
    if (
        flags.data
        and config.attack
        and config.attack.changes_rows
        and not config.attack.needs_classes
    ):
        raise FlagError("corruption", "changes rows, but of a Dataset it can change only labels.")
