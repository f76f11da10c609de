"""A run's components and settings, one for each section of the flags."""

import dataclasses
from dataclasses import dataclass

from fedopt.aggregators.base import Aggregator
from fedopt.aggregators.clipping import Clipping
from fedopt.aggregators.compression import Compression
from fedopt.algorithms.base import Algorithm
from fedopt.data.partitions import Partition
from fedopt.data.settings import DataSettings
from fedopt.engines.settings import ExecutionSettings
from fedopt.flags.general import Behaviour, Extensions, Monitoring, Output, Training
from fedopt.flags.modelling import Modelling, Personalization
from fedopt.flags.resolve import Resolved
from fedopt.optimizers.base import Optimizer
from fedopt.optimizers.transforms import Transforms
from fedopt.privacy.settings import Privacy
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
    compression: Compression
    personalization: Personalization
    clipping: Clipping
    privacy: Privacy
    behaviour: Behaviour
    monitoring: Monitoring
    output: Output
    extensions: Extensions
    execution: ExecutionSettings
    resolved: Resolved = dataclasses.field(compare=False, repr=False)

    @property
    def is_personal(self) -> bool:
        """Whether each client is scored with a model of its own."""
        own = self.personalization
        return self.algorithm.is_personal or bool(own.personal_weights or own.finetune_epochs)
