"""What the method of a run is called."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fedopt.analysis.load.runs import Run
from fedopt.analysis.render.words import natural_order, shown, with_note

_USUAL_ORDER = ("FedAvg", "FedAvgM", "FedAdagrad", "FedAdam", "FedYogi")
_PERSONAL_PRESETS = {"fedper": "FedPer", "fedbn": "FedBN", "fedsalora": "FedSA-LoRA"}
_SPELLINGS = {
    re.sub(r"\W", "", name.lower()): name
    for name in (
        *("SGD", "AdamW", "LARS", "LAMB", "RMSprop"),
        *("SCAFFOLD", "MimeLite", "FedSGD", "FedExP", "FedSAM", "MOON", "FedLC", "q-FFL"),
        *("pFedMe", "IFCA", "APFL", "Per-FedAvg", "FedDF", "HeteroFL"),
    )
} | {"hierarchical": "HierFAVG"}
_PLAIN = {
    "algorithm": "fedavg",
    "server_optimizer": "sgd",
    "client_optimizer": "sgd",
    "protocol": "sync",
    "selection": "uniform",
    "premix": "none",
    "aggregator": "mean",
    "compression": "none",
}
"""The choices that a name does not mention."""
_SAID_BY_A_NAME: dict[str, dict[str, Any]] = {
    "FedRolex": {"heterofl_rolling": True},
    "FlexLoRA": {"lora_aggregation": "svd"},
    "FFA-LoRA": {"freeze": ["*.lora_A.*"]},
    "FedBABU": {"freeze": [":head"], "finetune_frozen": True},
    "DiLoCo": {"keep_client_optimizer_state": True},
    "DP-SGD": {"dp_unit": "example"},
}


def method_order(name: str) -> tuple[int, list[tuple[float, str]]]:
    """A key by which FedAvg comes before its successors, and they before the rest."""
    base = name.partition(" (")[0]
    return (*_USUAL_ORDER, base).index(base), natural_order(name)


def methods_of(run: Run, *, ignoring: str | None = None) -> tuple[str, ...]:
    """A sweep's labels, or else the name that the literature gives to these components."""
    if run.labels:
        return run.labels
    if not run.settings.keys() & {"server_optimizer", "algorithm"}:
        return (run.name,)
    return (usual_name({k: v for k, v in run.settings.items() if k != ignoring}),)


def said_by(name: str) -> dict[str, Any]:
    """The settings that go without saying for a method of this name."""
    known = (flags for word, flags in _SAID_BY_A_NAME.items() if word in name)
    return {flag: value for flags in known for flag, value in flags.items()}


def _spelled(name: object) -> str:
    word = str(name)
    if spelling := _SPELLINGS.get(word.replace("_", "")):
        return spelling
    return f"Fed{word[3:].capitalize()}" if word.startswith("fed") else word[:1].upper() + word[1:]


def usual_name(settings: Mapping[str, Any]) -> str:
    settings = {**_PLAIN, **settings}
    server, has_momentum = settings["server_optimizer"], bool(settings.get("server_sgd_momentum"))
    names = list(_departures_from_fedavg(settings))
    if names:
        name, *notes = names
        if (server != "sgd" or has_momentum) and "DiLoCo" not in names:
            notes.append(f"server {'momentum' if has_momentum else _spelled(server)}")
    elif server != "sgd":
        name, notes = f"Fed{_spelled(server)}", []
    else:
        name, notes = "FedAvgM" if has_momentum else "FedAvg", []
    if settings.get("dp_noise_multiplier") or settings.get("dp_target_epsilon"):
        if settings.get("dp_unit") == "example":
            notes.append("DP-SGD")
        else:
            name = f"DP-{name}"
    return with_note(name, ", ".join([*notes, *_notes(settings)]))


def _personal_preset(settings: Mapping[str, Any]) -> str | None:
    preset = str(settings.get("preset")).replace("_", "")
    return _PERSONAL_PRESETS.get(preset) if settings.get("personal_weights") else None


def _is_fedbabu(settings: Mapping[str, Any]) -> bool:
    return bool(settings.get("finetune_frozen")) and settings.get("preset") == "fedbabu"


def _is_diloco(settings: Mapping[str, Any]) -> bool:
    optimizers = settings["client_optimizer"], settings["server_optimizer"]
    is_lasting = bool(settings.get("keep_client_optimizer_state"))
    return settings.get("preset") == "diloco" and is_lasting and optimizers == ("adamw", "momentum")


def _departures_from_fedavg(settings: Mapping[str, Any]) -> Iterator[str]:
    """Those that have a name of their own."""
    if settings.get("heterofl_rolling"):
        yield "FedRolex"
    elif settings["algorithm"] != "fedavg":
        yield _spelled(settings["algorithm"])
    if preset := _personal_preset(settings):
        yield preset
    if settings.get("lora_aggregation") == "svd":
        yield "FlexLoRA"
    if _is_fedbabu(settings):
        yield "FedBABU"
    if _is_diloco(settings):
        yield "DiLoCo"
    if settings["aggregator"] == "fltrust":
        yield "FLTrust"
    if settings["protocol"] != "sync":
        yield _spelled(settings["protocol"])


def _notes(settings: Mapping[str, Any]) -> Iterator[str]:
    if settings["client_optimizer"] != "sgd" and not _is_diloco(settings):
        yield f"client {_spelled(settings['client_optimizer'])}"
    # uniform_fast draws its cohorts by the same law as uniform.
    if settings["selection"] not in ("uniform", "uniform_fast"):
        yield str(settings["selection"]).replace("_", " ")
    for flag in ("premix", "aggregator", "compression"):
        if settings[flag] not in (_PLAIN[flag], "fltrust"):
            yield str(settings[flag]).replace("_", " ")
    if settings.get("compression_error_feedback"):
        yield "error feedback"
    if settings.get("personal_weights") and not _personal_preset(settings):
        yield f"personal {shown(settings['personal_weights'])}"
    if settings.get("finetune_epochs") and not _is_fedbabu(settings):
        yield "fine-tuned"
