"""The steps of a random graph. Each gives its result, or None if it does not suit the tensor.

Values stay near 1 and no step cancels another, so a correct kernel meets the default tolerance.
"""

import math
from collections.abc import Callable

from kb_bench.soak.net import Net, Shape, Tensor

Step = Callable[[Net, Tensor], Tensor | None]
# Large, so that a row of equal values does not magnify its mean's rounding.
EPSILON = 0.25
_ONNX_TYPES = {"float32": 1, "float16": 10, "bfloat16": 16}


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _axis(net: Net, x: Tensor) -> int:
    return net.rng.randrange(len(x.shape))


def _broadcast(net: Net, shape: Shape) -> Shape:
    kept = tuple(size if net.rng.random() < 0.6 else 1 for size in shape)
    return kept[net.rng.randrange(len(shape)) :]


def _new_size(net: Net, x: Tensor, axis: int) -> int:
    room = max(1, net.most_elements * x.shape[axis] // x.size)
    return min(room, net.rng.choice([1, 3, 8, 16, 24, 33, 64, 100, 128, 256]))


def activation(net: Net, x: Tensor) -> Tensor:
    return net.call(net.rng.choice(["Relu", "Relu", "Tanh", "Sigmoid", "Neg", "Erf"]), [x], x.shape)


def arithmetic(net: Net, x: Tensor) -> Tensor:
    other = net.input(_broadcast(net, x.shape), x.dtype)
    operands = net.rng.sample([x, other], 2)
    return net.call(net.rng.choice(["Add", "Sub", "Mul", "Max"]), operands, x.shape)


def residual(net: Net, x: Tensor) -> Tensor | None:
    twins = [t for t in net.values if t != x and (t.shape, t.dtype) == (x.shape, x.dtype)]
    if not twins:
        return None
    gain = net.input(_broadcast(net, x.shape), x.dtype, 1.5, 2)
    return net.call("Add", [x, net.call("Mul", [net.rng.choice(twins), gain], x.shape)], x.shape)


def where(net: Net, x: Tensor) -> Tensor:
    condition = net.input(_broadcast(net, x.shape), "bool")
    return net.call("Where", [condition, x, net.input(x.shape, x.dtype)], x.shape, x.dtype)


def cast(net: Net, x: Tensor) -> Tensor:
    dtype = net.rng.choice([name for name in _ONNX_TYPES if name != x.dtype])
    return net.call("Cast", [x], x.shape, dtype, to=_ONNX_TYPES[dtype])


def transpose(net: Net, x: Tensor) -> Tensor:
    order = net.rng.sample(range(len(x.shape)), len(x.shape))
    return net.call("Transpose", [x], tuple(x.shape[axis] for axis in order), perm=order)


def reshape(net: Net, x: Tensor) -> Tensor:
    shape, left = [], x.size
    for _ in range(net.rng.randint(1, 3)):
        shape.append(net.rng.choice([d for d in range(1, min(left, 64) + 1) if left % d == 0]))
        left //= shape[-1]
    shape.insert(net.rng.randint(0, len(shape)), left)
    return net.call("Reshape", [x], tuple(shape), shape=shape)


def cut(net: Net, x: Tensor) -> Tensor:
    axis = _axis(net, x)
    size, step = x.shape[axis], net.rng.choice([1, 1, 2, 3, -1, -2])
    skipped = net.rng.randrange(size // 2 + 1) if size > 1 else 0
    start, end = (skipped, size) if step > 0 else (size - 1 - skipped, -size - 1)
    shape = _with(x.shape, axis, math.ceil((size - skipped) / abs(step)))
    return net.call("Slice", [x], shape, starts=[start], ends=[end], axes=[axis], steps=[step])


def expand(net: Net, x: Tensor) -> Tensor | None:
    if 1 not in x.shape:
        return None
    axis = x.shape.index(1)
    shape = _with(x.shape, axis, _new_size(net, x, axis))
    return net.call("Expand", [x], shape, shape=list(shape))


def concat(net: Net, x: Tensor) -> Tensor:
    axis = _axis(net, x)
    other = net.input(_with(x.shape, axis, net.rng.randint(1, x.shape[axis])), x.dtype)
    parts = net.rng.sample([x, net.rng.choice([x, other])], 2)
    shape = _with(x.shape, axis, sum(part.shape[axis] for part in parts))
    return net.call("Concat", parts, shape, axis=axis)


def pad(net: Net, x: Tensor) -> Tensor:
    axis, pads = _axis(net, x), [net.rng.randint(0, 3), net.rng.randint(1, 3)]
    shape = _with(x.shape, axis, x.shape[axis] + sum(pads))
    mode = net.rng.choice(["constant", "edge"])
    return net.call("Pad", [x], shape, pads=pads, axes=[axis], mode=mode)


def gather(net: Net, x: Tensor) -> Tensor:
    axis = _axis(net, x)
    indices = net.input((_new_size(net, x, axis),), "int64", -x.shape[axis], x.shape[axis])
    return net.call("Gather", [x, indices], _with(x.shape, axis, indices.size), axis=axis)


def _reduced(net: Net, x: Tensor) -> Tensor:
    axes = sorted(net.rng.sample(range(len(x.shape)), net.rng.randint(1, min(3, len(x.shape)))))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    kinds = ["ReduceMean", "ReduceMax", "ReduceMin"]
    if x.size <= 64 * math.prod(shape):
        kinds += ["ReduceSum", "ReduceL2"]
    return net.call(net.rng.choice(kinds), [x], shape, axes=axes)


def reduce(net: Net, x: Tensor) -> Tensor:
    # Terms of one sign cannot cancel.
    return _reduced(net, net.call("Abs", [x], x.shape))


def recentre(net: Net, x: Tensor) -> Tensor:
    scaled = net.call("Mul", [x, net.input(x.shape[-1:], x.dtype, 1.5, 2)], x.shape)
    return net.call("Add", [scaled, _reduced(net, x)], x.shape)


def softmax(net: Net, x: Tensor) -> Tensor:
    bounded = net.call("Tanh", [x], x.shape)
    op = net.rng.choice(["Softmax", "LogSoftmax"])
    return net.call(op, [bounded], x.shape, axis=_axis(net, x))


def layer_norm(net: Net, x: Tensor) -> Tensor:
    axis = _axis(net, x)
    gain, bias = net.input(x.shape[axis:], x.dtype, 0.5, 1.5), net.input(x.shape[axis:], x.dtype)
    return net.call("LayerNormalization", [x, gain, bias], x.shape, axis=axis, epsilon=EPSILON)


def batch_norm(net: Net, x: Tensor) -> Tensor | None:
    if len(x.shape) < 3:
        return None
    ranges = [(0.5, 1.5), (-1, 1), (-1, 1), (0.5, 1.5)]
    operands = [x, *(net.input(x.shape[1:2], x.dtype, *pair) for pair in ranges)]
    training = net.rng.randint(0, 1)
    return net.call(
        "BatchNormalization", operands, x.shape, epsilon=EPSILON, training_mode=training
    )


def matmul(net: Net, x: Tensor) -> Tensor | None:
    rank = len(x.shape)
    axis = rank - net.rng.choice([1, 1, 2])
    if rank < 2 or x.shape[axis] > 4096:
        return None
    terms, size = x.shape[axis], _new_size(net, x, axis)
    small = x.size // math.prod(x.shape[-2:]) * terms * size <= 4 * net.most_elements
    batch = x.shape[:-2] if small and net.rng.random() < 0.4 else ()
    if axis == rank - 1:
        operands = [x, net.weight((*batch, terms, size), x.dtype, terms)]
    else:
        operands = [net.weight((*batch, size, terms), x.dtype, terms), x]
    return net.call("MatMul", operands, _with(x.shape, axis, size))


def _windows(net: Net, x: Tensor) -> tuple[Shape, dict[str, list[int]]]:
    """The spatial sizes of a result, and the attributes that give them."""
    sizes = []
    attrs: dict[str, list[int]] = {"kernel_shape": [], "strides": [], "dilations": [], "pads": []}
    for size in x.shape[2:]:
        taps, stride = min(size, net.rng.choice([1, 2, 3, 3, 5])), net.rng.choice([1, 1, 2, 3])
        dilation = 2 if 2 * taps <= size and net.rng.random() < 0.2 else 1
        margin = net.rng.choice([0, taps // 2])
        sizes.append((size + 2 * margin - dilation * (taps - 1) - 1) // stride + 1)
        for values, value in zip(attrs.values(), (taps, stride, dilation, margin), strict=True):
            values.append(value)
    attrs["pads"] *= 2
    return tuple(sizes), attrs


def convolution(net: Net, x: Tensor) -> Tensor | None:
    if len(x.shape) < 3 or x.shape[1] > 512:
        return None
    channels = x.shape[1]
    group = net.rng.choice([g for g in (1, 1, 1, 2, 3, channels) if channels % g == 0])
    made = group * max(1, _new_size(net, x, 1) // group) if group < channels else channels
    sizes, attrs = _windows(net, x)
    taps = attrs["kernel_shape"]
    terms = channels // group * math.prod(taps)
    op, shape = "Conv", (made, channels // group, *taps)
    if net.rng.random() < 0.15:
        op, shape = "ConvTranspose", (channels, made // group, *taps)
        attrs["pads"] = [0] * len(attrs["pads"])
        axes = zip(x.shape[2:], taps, attrs["strides"], attrs["dilations"], strict=True)
        sizes = tuple((n - 1) * stride + (k - 1) * gap + 1 for n, k, stride, gap in axes)
    operands = [x, net.weight(shape, x.dtype, terms)]
    if net.rng.random() < 0.5:
        operands.append(net.input((made,), x.dtype))
    return net.call(op, operands, (x.shape[0], made, *sizes), group=group, **attrs)


def pool(net: Net, x: Tensor) -> Tensor | None:
    if len(x.shape) < 3:
        return None
    sizes, attrs = _windows(net, x)
    op = net.rng.choice(["MaxPool", "AveragePool"])
    return net.call(op, [x], (*x.shape[:2], *sizes), **attrs)


def scan(net: Net, x: Tensor) -> Tensor:
    axis = _axis(net, x)
    terms = net.call("Mul", [x, net.weight(x.shape, x.dtype, x.shape[axis])], x.shape)
    return net.call("CumSum", [terms], x.shape, axis=axis, reverse=net.rng.randint(0, 1))


def top_k(net: Net, x: Tensor) -> Tensor | None:
    axis = _axis(net, x)
    if x.shape[axis] > 512:
        return None
    count = net.rng.randint(1, x.shape[axis])
    return net.call("TopK", [x], _with(x.shape, axis, count), K=[count], axis=axis)


WEIGHTS: dict[Step, float] = {
    activation: 3,
    arithmetic: 3,
    residual: 2,
    where: 0.5,
    cast: 0.5,
    transpose: 2,
    reshape: 2,
    cut: 1,
    expand: 0.5,
    concat: 1,
    pad: 0.5,
    gather: 0.5,
    reduce: 1,
    recentre: 1,
    softmax: 1,
    layer_norm: 1,
    batch_norm: 2,
    matmul: 3,
    convolution: 4,
    pool: 1.5,
    scan: 1,
    top_k: 0.3,
}
