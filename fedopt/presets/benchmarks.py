"""The tuned settings that google-research/federated documents for its six tasks and five methods.

They go with Adaptive Federated Optimization (Reddi et al., 2021).
"""

from typing import Any, NamedTuple

from fedopt import presets


class _Tuning(NamedTuple):
    clients: int
    batch: int
    rounds: int
    exponents: tuple[tuple[float, ...], ...]
    """For each method, log10 of the client's rate, the server's rate and, if it has one, ε."""


# That code's Adam and Yogi correct their bias, though the paper's algorithm does not. The rates
# belong to the code: without the correction, Adam's early steps are up to six times as long.
_METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "FedAdagrad": ("adagrad", {"initial_accumulator_value": 0.0}),
    "FedAdam": ("adam", {"beta_1": 0.9, "beta_2": 0.999, "bias_correction": True}),
    "FedYogi": (
        "yogi",
        {"beta1": 0.9, "beta2": 0.999, "bias_correction": True, "initial_accumulator_value": 0.0},
    ),
    "FedAvgM": ("sgd", {"momentum": 0.9}),
    "FedAvg": ("sgd", {}),
}
# That code documents β₂ = 0.999 for the paper's runs. Other implementations of the paper have 0.99.
_BETA_2_FLAGS = {"FedAdam": "server_adam_beta_2", "FedYogi": "server_yogi_beta2"}
_TUNINGS = {
    "cifar100_image": _Tuning(
        10, 20, 4000, ((-1, -1, -2), (-1.5, 0, -1), (-1.5, 0, -1), (-1.5, 0), (-1, 0.5))
    ),
    "emnist_autoencoder": _Tuning(
        10, 20, 3000, ((1.5, -1.5, -3), (1, -1.5, -3), (1, -1.5, -3), (0.5, 0), (1, 0))
    ),
    "emnist_character": _Tuning(
        10, 20, 1500, ((-1.5, -1, -2), (-1.5, -2.5, -4), (-1.5, -2.5, -4), (-1.5, -0.5), (-1, 0))
    ),
    "shakespeare_character": _Tuning(
        10, 4, 1200, ((0, -0.5, -1), (0, -2, -3), (0, -2, -3), (0, -0.5), (0, 0))
    ),
    "stackoverflow_word": _Tuning(
        50, 16, 1500, ((-0.5, -1.5, -4), (-0.5, -2, -5), (-0.5, -2, -5), (-0.5, 0), (-0.5, 0))
    ),
    "stackoverflow_tag": _Tuning(
        10, 100, 1500, ((2, 1, -2), (2, -0.5, -5), (2, -0.5, -5), (2, 0), (2, 0))
    ),
}
_STACK_OVERFLOW_CAPS = {"max_elements_per_client": 1000, "num_validation_examples": 10_000}


def _power_of_ten(exponent: float) -> float:
    # Through text, so that no platform's `pow` can change a run's settings by a last bit.
    return float(f"{10**exponent:.9g}")


def _add(task: str, tuning: _Tuning, method: str, exponents: tuple[float, ...]) -> None:
    optimizer, arguments = _METHODS[method]
    client_rate, server_rate, *epsilon = map(_power_of_ten, exponents)
    if epsilon:
        arguments = arguments | {"epsilon": epsilon[0]}
    flags = {
        "task": task,
        "total_rounds": tuning.rounds,
        "clients_per_round": tuning.clients,
        "client_batch_size": tuning.batch,
        "client_optimizer": "sgd",
        "client_learning_rate": client_rate,
        "server_optimizer": optimizer,
        "server_learning_rate": server_rate,
        **{f"server_{optimizer}_{name}": value for name, value in arguments.items()},
        **(_STACK_OVERFLOW_CAPS if task.startswith("stackoverflow") else {}),
    }
    description = f"{method}, at rates {client_rate:.3g} (client) and {server_rate:.3g} (server)."
    name = f"{task}/{method.lower()}"
    presets.add(name, description, flags)
    if beta_2 := _BETA_2_FLAGS.get(method):
        presets.add(f"{name}_beta2_0.99", f"{name} with β₂ = 0.99.", flags | {beta_2: 0.99})


for _task, _tuning in _TUNINGS.items():
    for _method, _exponents in zip(_METHODS, _tuning.exponents, strict=True):
        _add(_task, _tuning, _method, _exponents)
