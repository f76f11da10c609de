"""The names that release 0.1.0 had. A plug-in may have taken any other, and then keeps it."""

COMPONENTS = {
    "aggregator": "geometric_median krum mean median trimmed_mean",
    "algorithm": "fedavg fednova fedprox fedsgd mime mimelite scaffold",
    "compression": "none quantize top_k",
    "corruption": "flip_labels flip_sign scale",
    "optimizer": "adadelta adagrad adam adamax adamw dummy ftrl lamb lars momentum nadam rmsprop "
    "sgd shampoo yogi",
    "partition": "dirichlet iid natural shards",
    "schedule": "bert_linear constant cosine exp_decay inv_lin_decay inv_sqrt_decay noam",
    "task": "cifar100_image classification digits emnist_autoencoder emnist_character "
    "shakespeare_character stackoverflow_tag stackoverflow_word synthetic tabular",
}
GENERAL_FLAGS = """
aggregator algorithm client_batch_size client_clip_threshold client_datasets_random_seed
client_epochs_per_round client_l2_strength client_lr_scale client_lr_schedule client_optimizer
client_skip_noisy client_weighting clients_per_round clip_learning_rate clip_norm clip_quantile
compression corrupted_fraction corruption corruption_scale data_path devices divergence_loss
divergence_patience dp_delta dp_noise_multiplier dp_target_epsilon dropout_probability engine
executor experiment_name initial_weights max_client_state_mb max_elements_per_client
max_eval_clients metrics_format num_validation_examples partition partition_seed plugin preset
root_output_dir rounds_per_checkpoint rounds_per_eval seed server_clip_threshold
server_l2_strength server_lr_scale server_lr_schedule server_optimizer server_skip_noisy
stack_clients straggler_probability task threads total_rounds use_synthetic_data
validation_fraction workers
"""


def had_component(kind: str, name: str) -> bool:
    return name in COMPONENTS.get(kind, "").split()


def had_general_flag(name: str) -> bool:
    return name in GENERAL_FLAGS.split()


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("fedopt.")
