"""A run's components and settings, one for each section of the flags."""

import dataclasses
from dataclasses import dataclass

from fedopt.aggregators.base import Aggregator
from fedopt.aggregators.clipping import Clipping
from fedopt.aggregators.compression import Compression, Feedback
from fedopt.aggregators.premix import Premix
from fedopt.algorithms.base import Algorithm
from fedopt.data.partitions import Partition
from fedopt.data.settings import DataSettings
from fedopt.engines.settings import ExecutionSettings
from fedopt.flags.general import Extensions, Monitoring, Output, Statistics, Training
from fedopt.flags.modelling import Modelling, Personalization
from fedopt.flags.resolve import Resolved
from fedopt.optimizers.base import Optimizer
from fedopt.optimizers.transforms import Transforms
from fedopt.population.corruption import Corruption
from fedopt.population.selection import Selection
from fedopt.population.speeds import Speeds
from fedopt.privacy.base import Privacy
from fedopt.privacy.checks import PrivacyChecks
from fedopt.protocols.base import Protocol
from fedopt.protocols.cohorts import Behaviour
from fedopt.schedules.base import Schedule
from fedopt.tasks.base import Task


@dataclass(frozen=True)
class Parts:
    task: Task
    data: DataSettings
    partition: Partition
    modelling: Modelling
    training: Training
    client_optimizer: Optimizer
    client_lr_schedule: Schedule
    client_transforms: Transforms
    server_optimizer: Optimizer
    server_lr_schedule: Schedule
    server_transforms: Transforms
    algorithm: Algorithm
    aggregator: Aggregator
    premix: Premix
    compression: Compression
    feedback: Feedback
    statistics: Statistics
    personalization: Personalization
    clipping: Clipping
    dp_mechanism: Privacy
    selection: Selection
    protocol: Protocol
    speeds: Speeds
    behaviour: Behaviour
    corruption: Corruption
    monitoring: Monitoring
    output: Output
    extensions: Extensions
    execution: ExecutionSettings
    resolved: Resolved = dataclasses.field(compare=False, repr=False)

    @property
    def privacy(self) -> Privacy:
        return self.dp_mechanism

    @property
    def coverage(self) -> PrivacyChecks | None:
        """Privacy's checks, if it is on."""
        if self.privacy.flag is None:
            return None
        return PrivacyChecks(self.privacy, self.resolved.selected)

    @property
    def attack(self) -> Corruption | None:
        """The corruption, if any client has it."""
        return self.corruption if self.behaviour.corrupted_fraction else None

    @property
    def server_rows(self) -> str | None:
        """Whether the server needs "labelled" or "unlabelled" rows of its own, if any."""
        needs = {self.algorithm.server_rows, self.aggregator.server_rows}
        return next((kind for kind in ("labelled", "unlabelled") if kind in needs), None)

    @property
    def has_smaller_models(self) -> bool:
        """Whether clients train forms of the server's model that it must put together again."""
        return bool(self.algorithm.sub_models or self.task.lora_ranks)

    @property
    def counts_participation(self) -> bool:
        """Only where some clients may be favoured."""
        return self.speeds.has_clock or not self.selection.is_default

    @property
    def is_personal(self) -> bool:
        """Whether each client is scored with a model of its own."""
        own = self.personalization
        is_own = self.algorithm.is_personal or self.protocol.is_serverless
        return is_own or bool(own.personal_weights or own.finetune_epochs)

    @property
    def flag_needing_classes(self) -> tuple[str, str] | None:
        """A flag that needs one class for each example, and its value."""
        if self.attack is not None and self.attack.needs_classes:
            return "corruption", self.resolved.selected["corruption"]
        if self.algorithm.uses_label_counts or self.algorithm.uses_classes:
            return "algorithm", self.resolved.selected["algorithm"]
        if self.server_rows == "labelled" and self.data.server_data_path:
            return "server_data_path", self.data.server_data_path
        if self.monitoring.class_metrics:
            return "metrics", ",".join(self.monitoring.class_metrics)
        return None
