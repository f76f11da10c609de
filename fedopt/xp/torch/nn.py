"""The layers on PyTorch's fused operators. Images stay channels-last in memory."""

from collections.abc import Sequence

from fedopt.backend import Tensor
from fedopt.xp.nn import EPSILON, GROUPS
from fedopt.xp.torch import device, torch
from fedopt.xp.torch.control import is_stacked

functional = torch.nn.functional

relu = torch.relu
sigmoid = torch.sigmoid
softplus = functional.softplus


def log_softmax(x: Tensor) -> Tensor:
    return torch.log_softmax(x, -1)


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    if is_stacked.get():  # There PyTorch's own takes three times the kernels.
        return (
            torch.log_softmax(logits, 1).gather(1, labels.long()[:, None]).squeeze(1).dot(-weights)
        )
    return functional.cross_entropy(logits, labels.long(), reduction="none").dot(weights)


def is_top_class(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(-1) == labels).float()


def half_sum_of_squares(tensors: Sequence[Tensor]) -> Tensor:
    return sum(x.square().sum() for x in tensors) / 2


def dense(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, x, kernel)


# Finding the non-zeros would make a GPU wait.
sparse_dense = dense


def multi_hot(places: Tensor, width: int) -> Tensor:
    zeros = torch.zeros(len(places), width + 1, device=places.device)
    return zeros.scatter(1, places.long(), 1.0)[:, :width]


def rows_of(table: Tensor, indices: Tensor) -> Tensor:
    return functional.embedding(indices, table)


def _channels_first(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)


def _channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


def _convolved(maps: Tensor, kernel: Tensor, bias: Tensor, padding: str, stride: int = 1) -> Tensor:
    weight = kernel.permute(3, 0, 1, 2).contiguous().permute(0, 3, 1, 2)
    margin = kernel.shape[0] // 2 if padding == "SAME" else 0
    return functional.conv2d(maps, weight, bias, stride, margin)


def conv_relu(x: Tensor, kernel: Tensor, bias: Tensor, padding: str) -> Tensor:
    return _channels_last(relu(_convolved(_channels_first(x), kernel, bias, padding)))


def conv_relu_pool(x: Tensor, kernel: Tensor, bias: Tensor, padding: str) -> Tensor:
    maps = _convolved(_channels_first(x), kernel, bias, padding)
    return _channels_last(relu(functional.max_pool2d(maps, 2)))


def lstm(x: Tensor, kernel: Tensor, recurrent_kernel: Tensor, bias: Tensor) -> Tensor:
    if torch.is_autocast_enabled(device().type):
        # cuDNN would take float16 for bfloat16, and small gradients would underflow.
        with torch.autocast(device().type, enabled=False):
            return lstm(x.float(), kernel, recurrent_kernel, bias)
    zero = x.new_zeros(1, x.shape[1], recurrent_kernel.shape[0])
    kernels = [kernel.T.contiguous(), recurrent_kernel.T.contiguous()]
    outputs, _, _ = torch.lstm(
        x,
        (zero, zero),
        [*kernels, bias, torch.zeros_like(bias)],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    return outputs


def _padded_for_stride_two(maps: Tensor, window: int, value: float) -> Tensor:
    """Padded as SAME is, with the odd row and column at the end."""
    borders = []
    for side in (maps.shape[3], maps.shape[2]):
        total = window - 2 + side % 2
        borders += [total // 2, total - total // 2]
    return functional.pad(maps, borders, value=value)


def stem(
    images: Tensor, kernel: Tensor, gamma: Tensor, beta: Tensor
) -> tuple[Tensor, tuple[int, int]]:
    maps = _padded_for_stride_two(_channels_first(images), kernel.shape[0], 0)
    maps = group_norm(_convolved(maps, kernel, None, "VALID", 2), gamma, beta)
    maps = relu(functional.max_pool2d(_padded_for_stride_two(maps, 3, -torch.inf), 3, 2))
    return maps, tuple(maps.shape[2:])


def convolve_maps(maps: Tensor, kernel: Tensor, size: tuple[int, int]) -> Tensor:
    return _convolved(maps, kernel, None, "SAME")


def group_norm(maps: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return functional.group_norm(maps, GROUPS, gamma, beta, EPSILON)


def mean_of_maps(maps: Tensor) -> Tensor:
    return maps.mean((2, 3))
