"""Personal methods that are one general flag."""

from fedopt import presets

presets.add(
    "fedper",
    "FedPer (Arivazhagan et al., 2019): each client keeps the last layer.",
    {"personal_weights": (":head",)},
)

presets.add(
    "fedbn",
    "FedBN (Li et al., 2021): each client keeps the batch-norm layers, with their statistics.",
    {"personal_weights": (":batch_norm",), "client_weighting": "uniform"},
)

presets.add(
    "fedbabu",
    "FedBABU (Oh et al., 2022): the last layer stays as it was drawn, until a client fine-tunes.",
    {"freeze": (":head",), "finetune_epochs": 5, "finetune_frozen": True},
)
