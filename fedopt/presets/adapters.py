"""Variants of LoRA that are one general flag."""

from fedopt import presets

presets.add(
    "ffa_lora",
    "FFA-LoRA (Sun et al., 2024): A keeps its random start, so that the update is linear in B.",
    {"freeze": ("*.lora_A.*",)},
)

presets.add(
    "fedsa_lora",
    "FedSA-LoRA (Guo et al., 2025): clients share A, and each keeps its own B.",
    {"personal_weights": ("*.lora_B.*",)},
)
