"""An LSTM layer whose time loops hold only what cannot be done for all steps at once.

The input projection comes before the loop. The hand-written gradient prepares every gate's
slope before its loop, and forms the recurrent kernel's gradient in one matmul after it.
"""

from collections.abc import Callable

from fedopt.backend import Tensor
from fedopt.xp.tensorflow import tf

# Rows whose length is a power of two compete for the same few cache lines. With these columns of
# zeros beside the gates, every matmul here is about twice as fast.
_SPARE_COLUMNS = 16


def lstm(x: Tensor, kernel: Tensor, recurrent_kernel: Tensor, bias: Tensor) -> Tensor:
    return tf.custom_gradient(_layer)(x, kernel, recurrent_kernel, bias)


def _widened(weights: Tensor) -> Tensor:
    return tf.pad(weights, [[0, 0]] * (weights.shape.rank - 1) + [[0, _SPARE_COLUMNS]])


def _flat(sequence: Tensor) -> Tensor:
    return tf.reshape(sequence, [-1, sequence.shape[2]])


def _history(like: Tensor, width: int) -> Tensor:
    return tf.TensorArray(like.dtype, tf.shape(like)[0], element_shape=[like.shape[1], width])


def _delayed(sequence: Tensor) -> Tensor:
    return tf.pad(sequence[:-1], [[1, 0], [0, 0], [0, 0]])


def _layer(*inputs: Tensor) -> tuple[Tensor, Callable]:
    x, kernel, recurrent, bias = map(tf.stop_gradient, inputs)
    units, gates = recurrent.shape
    steps, rows = tf.shape(x)[0], tf.shape(x)[1]
    widths = [units] * 4 + [_SPARE_COLUMNS]
    wide_kernel, wide_recurrent = _widened(kernel), _widened(recurrent)
    projected = tf.nn.bias_add(tf.matmul(_flat(x), wide_kernel), _widened(bias))
    projected = tf.reshape(projected, [steps, rows, sum(widths)])

    def advance(t: Tensor, h: Tensor, c: Tensor, zs: Tensor, cs: Tensor) -> tuple:
        z = tf.matmul(h, wide_recurrent) + tf.gather(projected, t)
        i, f, g, o, _ = tf.split(z, widths, 1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        return t + 1, tf.sigmoid(o) * tf.tanh(c), c, zs.write(t, z), cs.write(t, c)

    zero = tf.zeros_like(projected[0, :, :units])
    start = (0, zero, zero, _history(projected, sum(widths)), _history(projected, units))
    *_, zs, cs = tf.while_loop(lambda t, *_: t < steps, advance, start)
    cells = cs.stack()
    i, f, g, o, spare = tf.split(zs.stack(), widths, 2)
    emit, squashed = tf.sigmoid(o), tf.tanh(cells)
    outputs = tf.ensure_shape(emit * squashed, [*x.shape[:2], units])

    def gradient(output_grads: Tensor) -> tuple[Tensor, ...]:
        admit, forget, candidate = tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g)
        sigmoid_slope, tanh_slope = tf.raw_ops.SigmoidGrad, tf.raw_ops.TanhGrad
        cell_slopes = tanh_slope(y=squashed, dy=emit)
        by_gate = [
            sigmoid_slope(y=admit, dy=candidate),
            sigmoid_slope(y=forget, dy=_delayed(cells)),
            tanh_slope(y=candidate, dy=admit),
            sigmoid_slope(y=emit, dy=squashed),
        ]
        gate_slopes, blank = tf.concat([*by_gate, spare], 2), spare[0]
        wide_back = tf.transpose(tf.pad(wide_recurrent, [[0, _SPARE_COLUMNS], [0, 0]]))

        def retreat(t: Tensor, dh: Tensor, dc: Tensor, dzs: Tensor) -> tuple:
            dh += tf.gather(output_grads, t)
            dc += dh * tf.gather(cell_slopes, t)
            dz = tf.concat([dc, dc, dc, dh, blank], 1) * tf.gather(gate_slopes, t)
            dh = tf.slice(tf.matmul(dz, wide_back), [0, 0], [-1, units])
            return t - 1, dh, dc * tf.gather(forget, t), dzs.write(t, dz)

        end = (steps - 1, zero, zero, _history(projected, sum(widths)))
        dz = _flat(tf.while_loop(lambda t, *_: t >= 0, retreat, end)[-1].stack())

        def kernel_grad(sequence: Tensor) -> Tensor:
            return tf.matmul(_flat(sequence), dz, transpose_a=True)[:, :gates]

        dx = tf.reshape(tf.matmul(dz, wide_kernel, transpose_b=True), tf.shape(x))
        return dx, kernel_grad(x), kernel_grad(_delayed(outputs)), tf.reduce_sum(dz, 0)[:gates]

    return outputs, gradient
