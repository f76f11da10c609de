"""Methods and training recipes that are a few general flags."""

from fedopt import presets

# Personal methods.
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

# Variants of LoRA.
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

# Recipes for the optimizers.
presets.add(
    "bert",
    "BERT's recipe on the server: AdamW, clipping at 1 and a rate that falls linearly to 0.",
    {
        "server_optimizer": "adamw",
        "server_learning_rate": 1e-4,
        "server_adamw_bias_correction": False,
        "server_adamw_weight_decay_rate": 0.01,
        # BERT's three patterns as one, so that a model without layer norm draws no warning.
        "server_adamw_exclude_from_weight_decay": ("LayerNorm|layer_norm|bias",),
        "server_clip_threshold": 1.0,
        "server_lr_schedule": "bert_linear",
    },
)

presets.add(
    "noam",
    "The Transformer's recipe on the server: Adam, with a warmup and then a decay as 1 / √round.",
    {
        "server_optimizer": "adam",
        "server_learning_rate": 1.0,
        "server_adam_beta_1": 0.9,
        "server_adam_beta_2": 0.98,
        "server_adam_epsilon": 1e-9,
        "server_lr_schedule": "noam",
    },
)

presets.add(
    "diloco",
    "DiLoCo (Douillard et al., 2023): 500 steps of a lasting AdamW, then Nesterov's momentum.",
    {
        "client_optimizer": "adamw",
        "client_learning_rate": 4e-4,
        "client_adamw_beta_2": 0.95,
        "client_adamw_epsilon": 1e-8,
        "client_adamw_weight_decay_rate": 0.1,
        "client_clip_threshold": 1.0,
        "client_steps_per_round": 500,
        "client_weighting": "uniform",
        "keep_client_optimizer_state": True,
        "server_optimizer": "momentum",
        "server_learning_rate": 0.7,
        "server_momentum_nesterov": True,
    },
)
