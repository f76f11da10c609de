import functools

import numpy as np

from fedopt import optimizers, tf, xp
from fedopt.optimizers.transforms import Transforms


def built_in(package):
    """The names of a package's own components, whatever plug-ins other tests have loaded."""
    registry = package.base.registry
    return [name for name in registry if registry[name].__module__.startswith(package.__name__)]


@functools.cache
def _skipping_sgd(backend):
    optimizer = Transforms(skip_noisy=True).around(optimizers.get("sgd"))
    is_traced = backend == "tensorflow"
    return optimizer, tf.function(
        optimizer.update, autograph=False
    ) if is_traced else optimizer.update


def skipped_steps(norms, backend="tensorflow"):
    """The steps in which `skip_noisy` holds a parameter still, given each gradient's norm."""
    optimizer, update = _skipping_sgd(backend)
    params, skipped = {"w": xp.zeros([2])}, []
    state = optimizer.init(params)
    for step, norm in enumerate(norms):
        grads = {"w": xp.asarray([0.6 * norm, -0.8 * norm], xp.float32)}
        moved, state = update(grads, state, params, 1.0)
        if optimizer.counters(state)["skipped_steps"] > len(skipped):
            skipped.append(step)
        np.testing.assert_array_equal(moved["w"], 0 if step in skipped else -grads["w"])
    return skipped
