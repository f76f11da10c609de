"""The name under which copies of release 0.1.0's layers import a TensorFlow kernel."""

from fedopt.backend import Tensor


def convolve_and_pool(x: Tensor, kernel: Tensor, padding: str) -> Tensor:
    from fedopt.xp.tensorflow import winograd

    return winograd.convolve_and_pool(x, kernel, padding)
