"""What a run takes of PyTorch's side for a user's script. Importing this imports PyTorch."""

from fedopt.engines.torch.draws import seeded_draws
from fedopt.interop.torch.items import Items, batch_of
from fedopt.interop.torch.optimizer import LastingTorchOptimizer, TorchOptimizer
from fedopt.interop.torch.script import (
    ArrayBatches,
    DatasetBatches,
    Script,
    ScriptModel,
    UsersBatches,
    on_each_device,
)

__all__ = [
    "ArrayBatches",
    "DatasetBatches",
    "Items",
    "LastingTorchOptimizer",
    "Script",
    "ScriptModel",
    "TorchOptimizer",
    "UsersBatches",
    "batch_of",
    "on_each_device",
    "seeded_draws",
]
