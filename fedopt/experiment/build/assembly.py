"""Puts a config's components together into what an engine runs."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedopt import rng, xp
from fedopt.data.clients import ClientData, Examples, FederatedData, InMemoryClients, join
from fedopt.data.spelling import some_of
from fedopt.engines import devices, runtime
from fedopt.errors import FlagError, InputError
from fedopt.experiment.build import aggregation, modelling, sampling, scripts, server_rows
from fedopt.experiment.build.modelling import Network
from fedopt.experiment.evaluation import backdoor
from fedopt.experiment.storage import preprocessing
from fedopt.flags.config import Config
from fedopt.models.base import Model
from fedopt.models.features import noting_features
from fedopt.optimizers.base import Optimizer
from fedopt.optimizers.exclusions import DecayingOptimizer
from fedopt.rounds.loader import ClientLoader, Job
from fedopt.rounds.messages import JobData
from fedopt.rounds.round_spec import RoundSpec
from fedopt.rounds.rows import size_of, sliced
from fedopt.rounds.training_setup import TrainingSetup
from fedopt.tasks.base import Compactable, Preprocessor, is_plain, prepare
from fedopt.tasks.dataset import Dataset
from fedopt.usercode import objects

_log = logging.getLogger(__name__)

_MOST_POOLED_BYTES = 8 * 2**30


class Prepared(NamedTuple):
    """A run's model and rows, before anything is placed on a device."""

    network: Network
    loader: ClientLoader
    server: ClientLoader | None = None


def load_data(config: Config, needs_classes: tuple[str, str] | None = None) -> FederatedData:
    """`needs_classes` stands in for `Config.flag_needing_classes`."""
    task = config.task
    if isinstance(task, Dataset):
        processes = 0 if config.execution.debug else config.execution.thread_count
        flag, _ = needs_classes or config.flag_needing_classes or (None, None)
        task = task.given(config.function("data"), processes, flag)
    return prepare(task, config.data, config.partition)


def fitted(config: Config, data: FederatedData) -> Config:
    """The config, with a cohort that the population can fill."""
    pools, largest = config.algorithm.pools_clients, 0
    if config.privacy.per_example:
        sizes = data.train.sizes()
        largest = int(sizes.sum() if pools else sizes.max())
    return config.fitted_to(1 if pools else len(data.train), largest)


def _pooled(clients: ClientData) -> ClientData:
    parts, size = [], 0
    for index in filter(clients.size, range(len(clients))):
        parts.append(clients[index])
        size += size_of(parts[-1])
        if size > _MOST_POOLED_BYTES:
            raise FlagError(
                "algorithm", "pools all training rows in memory, and they are over 8 GiB."
            )
    return InMemoryClients({"all": join(parts)})


def _cuts_each_epoch(config: Config) -> bool:
    """Only where some client makes several passes, since it costs a little in each step."""
    algorithm, training = config.algorithm, config.training
    passes = [exchange.own_epochs() or 1 for exchange in (*algorithm.preliminaries(), algorithm)]
    passes += [training.client_epochs_per_round, config.personalization.finetune_epochs]
    return training.client_batching == "per_epoch" and max(passes) > 1


def _takes_median_of_statistics(config: Config, network: Network) -> bool:
    is_defended = not config.aggregator.is_mean or config.clipping.clip_norm is not None
    wants_median = config.statistics.statistics_aggregation == "median"
    return is_defended and wants_median and bool(network.roles.statistics)


def _loader(config: Config, data: FederatedData, preprocess: Preprocessor) -> ClientLoader:
    training, pools = config.training, config.algorithm.pools_clients
    return ClientLoader(
        clients=_pooled(data.train) if pools else data.train,
        preprocess=preprocess,
        epochs=training.client_epochs_per_round,
        max_records=training.max_elements_per_client,
        shuffle_buffer=None if pools else config.task.shuffle_buffer,
        shuffle_seed=config.task.weights_and_shuffle_seed(training.seed),
        seed=training.seed,
        batch_size=training.client_batch_size,
        steps=training.client_steps_per_round,
        per_epoch=_cuts_each_epoch(config),
        is_plain=is_plain(preprocess),
        is_private=config.privacy.per_example,
    )


def _sample(loader: ClientLoader) -> JobData:
    """The first client's first batches."""
    job = next(job for job in map(Job, range(len(loader.clients))) if loader.size(job))
    brief = dataclasses.replace(loader, max_records=min(loader.max_records or 64, 64))
    work = brief.load(0, job)
    if not isinstance(work.y, np.ndarray):
        raise InputError(f"A task's targets must be one NumPy array, not {type(work.y).__name__}.")
    return work


def model_of(
    config: Config,
    data: FederatedData,
    sample_of: Callable[[FederatedData, Preprocessor], Examples],
    compactly: bool = True,
) -> tuple[Model, Preprocessor, Examples]:
    """The model, what makes its rows, and some of those."""
    task = preprocessing.task_of(config, data)
    uses_gpus = not devices.keeps_to_cpus(config.execution.devices)
    is_torch = modelling.likely_backend(config) == "torch"
    with contextlib.nullcontext() if is_torch else runtime.ready_for_tensorflow(uses_gpus):
        task_model = None if isinstance(task, Dataset) else task.model(data)
        preprocess = task.preprocessor(data)
        if compactly and isinstance(preprocess, Compactable) and task_model is not None:
            task_model, preprocess = preprocess.expanding(task_model), preprocess.compact
        x, y = sample_of(data, preprocess)
        if task_model is None or scripts.flag_of(config):
            return scripts.model_of(config, data, task_model, x, y), preprocess, (x, y)
        return modelling.chosen_model(config, task_model, x, y), preprocess, (x, y)


def prepared(config: Config, data: FederatedData) -> Prepared:
    def sample_of(data: FederatedData, preprocess: Preprocessor) -> Examples:
        sample = _sample(_loader(config, data, preprocess))
        return sample.x, sample.y

    model, preprocess, _ = model_of(config, data, sample_of)
    loader = _loader(config, data, preprocess)
    sample = _sample(loader)
    network = modelling.network_of(config, model, sample.x, sample.y)
    algorithm = config.algorithm
    if needed_by := config.flag_needing_classes:
        loader = dataclasses.replace(loader, classes=_count_classes(network, sample, *needed_by))
    if algorithm.uses_label_counts and network.model.gives_logits is False:
        raise FlagError("algorithm", "changes the logits, but the model gives probabilities.")
    if algorithm.uses_logits and network.model.gives_logits is False:
        raise FlagError("algorithm", "distils logits, but the model gives probabilities.")
    if algorithm.uses_features and algorithm.uses_classes:
        network = dataclasses.replace(network, num_features=_count_features(network, sample))
    if loader.is_private:
        loader.check_row_for_record()
    loader = dataclasses.replace(
        loader,
        counts_labels=algorithm.uses_label_counts,
        gives_data=algorithm.uses_client_loss,
        poison=backdoor.poison(config, data, loader, sample),
    )
    return Prepared(network, loader, server_rows.loader_of(config, data, loader, sample))


def _count_classes(network: Network, sample: JobData, flag: str, value: str) -> int:
    if sample.y.size != len(sample.y) or not np.issubdtype(sample.y.dtype, np.integer):
        raise FlagError(flag, f"is {value}, but this task's targets are not one class each.")
    outputs, _ = _first_pass(network, sample)
    if not isinstance(outputs, np.ndarray):
        raise FlagError(flag, f"is {value}, but the module has several outputs.")
    # One logit tells two classes apart.
    return max(outputs.size, 2)


def _count_features(network: Network, sample: JobData) -> int:
    """0 if the model has none, which its first step will say."""
    return sum(features.size for features in _first_pass(network, sample)[1])


def _first_pass(network: Network, sample: JobData) -> tuple[Any, list[np.ndarray]]:
    """One row's outputs, and any features before the last layer."""
    library = runtime.of(network.backend)
    with library.on("cpu:0"), noting_features() as features:
        weights, rows = library.placed((network.weights | network.frozen, sliced(sample[:2], 0, 1)))
        x, _ = network.model.loaded(*rows)
        outputs = network.model.apply(weights, x, xp.random.as_key(rng.key(0, "trial")), False)
        found = xp.to_numpy(outputs) if xp.is_tensor(outputs) else None
        return found, list(map(xp.to_numpy, features))


def _for_model(optimizer: Optimizer, network: Network, names: Sequence[str]) -> Optimizer:
    model, every = network.model, [*network.weights, *network.frozen]
    outer = {*model.weight_groups(every)["head"], *model.embeddings(every)}
    return optimizer.for_model({name: network.weights[name].shape for name in names}, outer)


def _spec(config: Config, network: Network, loader: ClientLoader, server_size: int) -> RoundSpec:
    population = len(loader.clients)
    weighting = config.training.client_weighting
    if weighting == "examples" and config.algorithm.weighs_by_size:
        weighting = "size"
    roles = network.roles
    trained = roles.params + roles.personal_params
    client = _for_model(scripts.client_optimizer_of(config), network, trained)
    server = _for_model(config.server_optimizer, network, roles.params)
    return RoundSpec(
        model=network.model,
        roles=network.roles,
        algorithm=config.algorithm,
        client_optimizer=config.client_transforms.around(client),
        server_optimizer=config.server_transforms.around(server),
        aggregator=aggregation.aggregator_of(config, population),
        batch_size=config.training.client_batch_size,
        weighting=weighting,
        population=population,
        private_cohort=config.training.clients_per_round if config.privacy.per_client else None,
        finetunes=bool(config.personalization.finetune_epochs),
        finetune_rate=config.personalization.finetune_learning_rate,
        corruption=config.attack if config.attack and config.attack.changes_updates else None,
        stale=config.protocol.stale,
        per_epoch=_cuts_each_epoch(config),
        takes_median_of_statistics=_takes_median_of_statistics(config, network),
        has_attackers=config.attack is not None,
        logs_clients=config.monitoring.log_clients,
        keeps_optimizer_state=config.training.keep_client_optimizer_state,
        gathers_replies=config.algorithm.gathers_replies or bool(config.task.lora_ranks),
        averages_only=config.protocol.averages_only or config.has_smaller_models,
        mixing=aggregation.mixing_of(config),
        row_noise=sampling.row_noise(config, loader),
        server_size=server_size,
        has_server_labels=config.server_rows == "labelled",
        num_classes=loader.classes if config.algorithm.uses_classes else 0,
        num_features=network.num_features,
        code=tuple(config.code.values()),
    )


def _check_exclusions(config: Config, side: str, names: Sequence[str]) -> None:
    """A preset's patterns are for any model, but the user's were meant for this one."""
    attribute = f"{side}_optimizer"
    optimizer = getattr(config, attribute)
    if isinstance(optimizer, DecayingOptimizer) and config.extensions.preset is None:
        for field in optimizer.unmatched_fields(names):
            flag = f"{side}_{config.resolved.selected[attribute]}_{field}"
            raise FlagError(flag, f"matches no parameter. They are {some_of(list(names), 12)}.")


def assemble(
    config: Config, network: Network, loader: ClientLoader, server: ClientLoader | None = None
) -> TrainingSetup:
    server_size = 0 if server is None else len(server.all_rows(server.clients[0], Job(0))[1])
    spec, roles = _spec(config, network, loader, server_size), network.roles
    for side, optimizer, names in (
        ("client", spec.client_optimizer, roles.params + roles.personal_params),
        ("server", spec.server_optimizer, roles.params),
    ):
        _check_exclusions(config, side, names)
        for warning in optimizer.warnings(list(names)):
            _log.warning("--%s_optimizer: %s", side, warning)
    library = runtime.of(network.backend)
    with library.on(network.devices[0]):
        weights = library.placed(network.weights)
        state = spec.initial_state(
            weights,
            lambda number: library.placed(modelling.drawn_weights(config, network.model, number)),
        )
        memory = spec.initial_memory(weights)
    setup = TrainingSetup(
        spec,
        loader,
        network.backend,
        network.devices,
        state,
        memory,
        network.frozen,
        _sample(loader),
        server,
    )
    aggregation.check_privacy(config, setup)
    aggregation.check_room(config, setup)
    return setup


def rebuild(flags: Mapping[str, Any], code: Mapping[str, str], device: str) -> TrainingSetup:
    """The workload of `Config.portable()` flags, for another process."""
    config = Config.from_flags({**flags, "devices": device})
    for flag, digest in code.items():
        # An object comes along as it is, but a file is read again.
        if config.code.get(flag) != digest and not digest.startswith(objects.PREFIX):
            raise FlagError(flag, "has other code on a worker than the run began with.")
    data = load_data(config)
    config = fitted(config, data)
    return assemble(config, *prepared(config, data))
