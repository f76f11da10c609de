"""What a GPU needs of a round, checked on PyTorch's meta device.

Its tensors have no values, so reading one fails, as does mixing them with the host's.
"""

import numpy as np
import pytest

from fedopt import trees, xp
from fedopt.engines import runtime
from fedopt.experiment.build import assembly
from fedopt.flags.config import Config
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import RoundInputs
from tests.support import label

torch = pytest.importorskip("torch")

from fedopt.engines.torch.eager import EagerFunctions  # noqa: E402
from tests.pytorch import modules  # noqa: E402

SYNTHETIC = {"use_synthetic_data": True}


@pytest.mark.parametrize(
    ("flags", "stacked"),
    [
        ({"algorithm": "scaffold", "client_optimizer": "adam", "client_learning_rate": 0.1}, False),
        ({"algorithm": "ifca", "client_clip_threshold": 1, "client_skip_noisy": True}, False),
        ({"algorithm": "moon", "preset": "fedper"}, True),
        ({"model": modules.mlp, "algorithm": "fedprox"}, True),
        ({"model": modules.noisy}, False),
        ({"task": "emnist_character", **SYNTHETIC}, False),
        (
            {
                "task": "shakespeare_character",
                "shakespeare_character_sequence_length": 3,
                **SYNTHETIC,
            },
            False,
        ),
    ],
    ids=label,
)
def test_a_clients_steps_stay_on_the_device_and_never_wait_for_it(flags, stacked):
    config = Config.from_flags({"backend": "torch", "devices": "cpu", **flags})
    data = assembly.load_data(config)
    setup = assembly.assemble(assembly.fitted(config, data), *assembly.prepared(config, data))
    functions, library = EagerFunctions(setup.spec), runtime.of("torch")
    works = [setup.loader.pick(1, Job(client)) for client in (0, 1)]
    inputs = RoundInputs(*np.float32([0.1, 1, 1]), np.zeros(2, np.int64))
    with library.on("meta"):
        state, exchange = library.placed(setup.state), functions.exchange(0)
        functions.scored_outputs(state.weights, setup.sample.x, setup.sample.y)
        sent = exchange.broadcast(state, inputs)
        outcomes = list(exchange.outcomes(sent, works, [setup.memory] * 2, stacked))
        with pytest.raises(RuntimeError, match="meta tensors"):
            bool(xp.sum(outcomes[0].metrics))
    assert {leaf.device.type for leaf in trees.leaves(outcomes)} == {"meta"}
