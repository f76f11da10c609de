"""The name under which copies of release 0.1.0's ResNet import their convolution."""

from fedopt.xp.nn import convolve_maps as convolve

__all__ = ["convolve"]
