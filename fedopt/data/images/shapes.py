"""Tells from an example's shape whether it is an image, and how that is laid out."""

import math

MOST_CHANNELS = 4
_SMALLEST_FLAT_IMAGE = 16


def has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] <= MOST_CHANNELS < shape[2]


def as_image(shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    """Height, width and channels. A flat example can only be a square in one channel."""
    match shape:
        case (size,) if math.isqrt(size) ** 2 == size:
            return math.isqrt(size), math.isqrt(size), 1
        case (height, width):
            return height, width, 1
        case (first, second, third):
            return (second, third, first) if has_channels_first(shape) else (first, second, third)
    return None


def is_image(shape: tuple[int, ...]) -> bool:
    image = as_image(shape)
    return len(shape) > 1 or (image is not None and image[0] >= _SMALLEST_FLAT_IMAGE)
