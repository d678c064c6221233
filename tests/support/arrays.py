"""Random arrays and tensors, each tensor with a twin that NumPy alone has built."""

from core import Reader, define, sub_tensor
from core.dtypes import DTYPES
from tests.support.dtypes import random_bits


def random_dtype(rng):
    return list(DTYPES.values())[rng.integers(len(DTYPES))]


def random_shape(rng, ranks=range(6), lengths=(1, 1, 2, 3, 4, 7)):
    return tuple(rng.choice(lengths, rng.choice(ranks)).tolist())


def random_layout(rng, rank):
    return "".join(rng.permutation(list("NHWCDE")[:rank])) or None


def random_index(rng, shape):
    """A basic NumPy index with an entry for each axis."""

    def entry(length):
        if length and rng.random() < 0.3:
            return int(rng.integers(-length, length))
        if rng.random() < 0.5:
            return slice(None, None, int(rng.choice([1, 1, -1, 2])))
        start, stop = rng.integers(-length - 1, length + 2, 2).tolist()
        return slice(start, stop, int(rng.choice([1, 2, -1, -3])))

    return tuple(map(entry, shape))


def random_tensor(rng, dtype, shape, layout):
    """A padded tensor, perhaps a nested sub-tensor: (info, buffer, twin, the twin's buffer)."""
    margins = [rng.integers(0, 3, (len(shape), 2)) for _ in range(rng.integers(1, 4))]
    margins[0] *= rng.integers(2)
    shapes = [tuple((shape + sum(margins[at:]).sum(1)).tolist()) for at in range(len(margins))]
    shapes.append(shape)
    whole = random_bits(rng, shapes[0], dtype)
    buffer, twin = bytearray(whole.tobytes()), whole
    info = define(dtype, shapes[1], layout=layout, padding=margins[0].tolist())
    for depth, (margin, inner) in enumerate(zip(margins, shapes[1:], strict=True)):
        origin = margin[:, 0].tolist()
        twin = twin[(*[slice(at, at + n) for at, n in zip(origin, inner, strict=True)], ...)]
        info = sub_tensor(info, origin, inner) if depth else info
    return info, buffer, twin, whole


def reader_of(array, layout=None, quantization=None):
    info = define(array.dtype, array.shape, layout=layout, quantization=quantization)
    return Reader(info, bytearray(array.tobytes()))
