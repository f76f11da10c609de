"""Array functions that run on TensorFlow and on PyTorch. Every rule is written once, over these.

Operators, slicing, `.shape` and `.dtype` are the tensors' own. Never change a tensor in place:
write `v = v + g`, since on PyTorch `v += g` would change what other clients are reading.
"""

from fedopt.xp import arrays, control, nn, random  # noqa: F401
from fedopt.xp.arrays import *  # noqa: F403
from fedopt.xp.control import bfloat16, cond, fold_batches, gradient, loop, when  # noqa: F401
from fedopt.xp.dispatch import using  # noqa: F401
