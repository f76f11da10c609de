"""Well-known training recipes, as server optimizers."""

from fedopt import presets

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
