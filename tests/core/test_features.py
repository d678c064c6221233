"""Gather, scatter and reduce beside NumPy, and interpolation beside SciPy."""

import contextvars
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from core import Quantization, Reader, Selection, TensorError, View, define
from core.cancellation import caller_is_gone
from core.dtypes import DTYPES, FLOAT8_E8M0, SMALL_FLOATS
from core.features import gather, interpolation, points, reduction, rows, scatter
from core.storage.buffers.sparse_writes import is_sparse, write_points
from tests.support import arrays
from tests.support.api import assert_same, counting


@pytest.fixture(params=["whole", "in small blocks"])
def rng(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(points, "_POINTS_AT_ONCE", 4)
        monkeypatch.setattr(rows, "_MANY_POINTS", 3)
        monkeypatch.setattr(rows, "_CACHE_LINE_BYTES", 8)
        for module in (gather, interpolation, reduction, scatter):
            monkeypatch.setattr(module, "_BLOCK_ELEMENTS", 16)
    with warnings.catch_warnings(action="error"):
        yield np.random.default_rng(len(request.param))


class Case:
    """A random tensor, some of its axes, and a selection on the others."""

    def __init__(self, rng, dtype=None, quantized=False, select_named=False):
        dtype = arrays.random_dtype(rng) if dtype is None else np.dtype(dtype)
        shape = arrays.random_shape(rng, range(1, 5))
        self.layout = arrays.random_layout(rng, len(shape))
        self.info, self.buffer, self.twin, self.whole = arrays.random_tensor(
            rng, dtype, shape, self.layout
        )
        self.real = self._quantize(rng) if quantized else self.twin
        self.numbers = rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)].tolist()
        self.lengths = [shape[axis] for axis in self.numbers]
        letters = "".join(self.layout[axis] for axis in self.numbers).lower()
        self.axes = [letters, self.numbers, ",".join(map(str, self.numbers))][rng.integers(3)]
        self.index = list(arrays.random_index(rng, shape))
        for axis in range(len(shape)):
            named = axis in self.numbers
            if rng.random() < 0.5 or (named and not select_named):
                self.index[axis] = slice(None)
            elif named and isinstance(self.index[axis], int):
                self.index[axis] = slice(self.index[axis], self.index[axis] + 1 or None)
        self.selection = dict(zip(self.layout.lower(), self.index, strict=True))

    def _quantize(self, rng):
        axis = int(rng.integers(self.twin.ndim))
        count, shape = self.twin.shape[axis], [1] * self.twin.ndim
        shape[axis] = count
        scales, zeros = rng.uniform(0.1, 2, count), rng.integers(0, 9, count)
        quantization = Quantization.of(scales, zeros, axis)
        if rng.random() < 0.3:
            scales[:], zeros[:] = scales[0], zeros[0]
            quantization = Quantization.of(scales[0], zeros[0])
        self.info = replace(self.info, quantization=quantization)
        self.scales = np.broadcast_to(scales.astype("f4").reshape(shape), self.twin.shape)
        self.zeros = np.broadcast_to(zeros.reshape(shape), self.twin.shape)
        return (self.twin - self.zeros).astype("f4") * self.scales

    def fill(self, values):
        with np.errstate(all="ignore"):
            self.twin[...] = values.astype(self.twin.dtype)
        self.buffer[:] = self.whole.tobytes()

    def part(self, array):
        """The selection of an array of the tensor's shape, with the named axes first."""
        rest = [axis for axis in range(array.ndim) if axis not in self.numbers]
        order = self.numbers + rest
        return array.transpose(order)[tuple(self.index[axis] for axis in order)]

    def points(self, rng, margin=0):
        size = (rng.choice([0, 1, 3, 11]), len(self.lengths))
        return rng.integers(-margin, np.add(self.lengths, margin), size)


def test_gather_is_numpys_indexing(rng):
    for _ in range(500):
        case = Case(rng)
        at = case.points(rng).astype(rng.choice(["i8", "u1", ">i4", "u8"]))
        found = Reader(case.info, case.buffer).gather(at, case.axes, **case.selection)
        assert_same(found, case.part(case.twin)[tuple(at.T)])


def test_gather_through_any_strides(rng):
    for _ in range(300):
        shape = arrays.random_shape(rng, range(1, 5))
        strides = (2 * rng.choice([0, 1, 2, 3, 4, 6, 7, 12, 28], len(shape))).tolist()
        info = define("uint16", shape, strides=strides, offset=2 * int(rng.integers(9)))
        items = np.arange(info.size_bytes // 2, dtype="u2")
        flips = tuple(slice(None, None, int(rng.choice([1, -1]))) for _ in shape)
        twin = np.ndarray(shape, "u2", items, info.offset_bytes, strides)[flips]
        axes = int(rng.integers(1, len(shape) + 1))
        at = rng.integers(shape[:axes], size=(5, axes))
        reader = Reader(info, items).select(Selection(index=flips))
        assert_same(reader.gather(at, range(axes)), twin[tuple(at.T)])


def test_gather_dequantizes_along_any_axis(rng):
    for _ in range(200):
        case = Case(rng, rng.choice(["i1", "u1", "i2"]), quantized=True)
        at, reader = case.points(rng), Reader(case.info, case.buffer, dequantize=True)
        assert_same(reader.gather(at, case.axes, **case.selection), case.part(case.real)[(*at.T,)])


@pytest.mark.parametrize("outside", ["clamp", "zero"])
def test_whole_points_outside(rng, outside):
    for _ in range(150):
        quantized = rng.random() < 0.5
        case = Case(rng, "i1" if quantized else "f4", quantized)
        at = case.points(rng, margin=3)
        inside = at.clip(0, np.subtract(case.lengths, 1))
        expected = case.part(case.twin)[tuple(inside.T)]
        if outside == "zero":
            beyond = (at != inside).any(axis=1)
            expected[beyond] = case.part(case.zeros)[(*inside[beyond].T,)] if quantized else 0
        reader = Reader(case.info, case.buffer)
        assert_same(reader.gather(at, case.axes, outside=outside, **case.selection), expected)


@pytest.mark.parametrize(
    ("outside", "mode"), [(None, "nearest"), ("clamp", "nearest"), ("zero", "grid-constant")]
)
def test_interpolation_is_scipys(rng, outside, mode):
    for _ in range(100):
        quantized = rng.random() < 0.3
        case = Case(rng, "i1" if quantized else None, quantized)
        dtype = case.twin.dtype
        if not quantized:
            values = rng.uniform(0.5, 9, case.twin.shape)
            case.fill(values * (1 - 2j) if dtype.kind == "c" else values)
        margin = 2.5 if outside else 0
        at = rng.uniform(-margin, np.add(case.lengths, margin - 1), (7, len(case.lengths)))
        at = np.where(rng.random(at.shape) < 0.3, at.round(), at)
        found = Reader(case.info, case.buffer).gather(
            at, case.axes, interpolate="linear", outside=outside, **case.selection
        )
        part = case.part(case.real).astype("c16" if dtype.kind == "c" else "f8")
        expected = np.empty((len(at), *part.shape[at.shape[1] :]), part.dtype)
        for rest in np.ndindex(expected.shape[1:]):
            expected[:, *rest] = map_coordinates(part[..., *rest], at.T, order=1, mode=mode)
        assert found.dtype == (
            dtype if dtype.name in ("float64", "complex64", "complex128") else "f4"
        )
        np.testing.assert_allclose(found, expected, rtol=np.finfo(found.dtype).eps * 8, atol=1e-12)


def test_a_neighbour_with_no_weight_has_no_effect():
    reader = arrays.reader_of(np.array([[1, np.nan], [3, np.inf]], "f4"))
    at = [[0, 0], [0.5, 0], [1, 1], [1, 0.5], [0, 0.5], [-0.5, 0], [-1, 1], [1, 2], [1e300, 1]]
    found = reader.gather(at, "0,1", interpolate="linear", outside="zero")
    np.testing.assert_array_equal(found, [1, 2, np.inf, np.inf, np.nan, 0.5, 0, 0, 0])


def test_one_image_has_an_axis_n():
    image = counting((3, 4, 2))
    reader = arrays.reader_of(image, "HWC")
    assert_same(reader.gather([[0, 1, 2]], "nhw"), image[[1], [2]])
    assert_same(reader.reduce("max", "nhw"), image.max((0, 1)))
    with pytest.raises(TensorError, match=r"point 1: .* n can only be 0"):
        reader.gather([[0, 1, 2], [1, 1, 2]], "nhw")


def test_an_array_for_every_axis_gives_elements():
    array = counting((3, 4))
    assert_same(arrays.reader_of(array).gather(np.nonzero(array > 5)), array[array > 5])
    assert_same(arrays.reader_of(array).gather([2, 0]), array[[2, 0]])
    assert arrays.reader_of(np.array(2.5)).gather([]).tolist() == [2.5]


@pytest.mark.parametrize(
    ("at", "axes", "options", "code", "words"),
    [
        ([[0, 0], [1, 4], [9, 0]], "hw", {}, "out_of_bounds", "point 1: w=4 is outside"),
        ([0, -1], "c", {}, "out_of_bounds", "point 1: c=-1 is outside"),
        ([[0, 3.01]], "hw", {"interpolate": "linear"}, "out_of_bounds", "w=3.01 is outside"),
        ([np.nan], "h", {"interpolate": "linear", "outside": "zero"}, "out_of_bounds", "h=nan"),
        ([0.5], "h", {}, "dtype_mismatch", "integers"),
        ([True], "h", {}, "dtype_mismatch", "integers"),
        ([0, 1], "hw", {}, "invalid_request", r"\(points, 2\); got \(2,\)"),
        ([[0, 1], [1]], "hw", {}, "invalid_request", "same number"),
        ([[0, 0]], "hh", {}, "invalid_request", "twice"),
        ([[0, 0]], "3,-1", {}, "invalid_request", "twice"),
        ([0], "d", {}, "invalid_request", "no axis 'd'"),
        ([0], 4, {}, "invalid_request", "no axis 4"),
        ([[]], (), {}, "invalid_request", "at least one axis"),
        ([0], "h1", {}, "invalid_request", "letters"),
        ([0], "h", {"h": slice(1, None)}, "invalid_request", "cannot narrow"),
        ([0], "h", {"interpolate": "cubic"}, "invalid_request", "linear"),
        ([0], "h", {"outside": "wrap"}, "invalid_request", "clamp or zero"),
    ],
)
def test_gather_refuses(at, axes, options, code, words):
    with pytest.raises(TensorError, match=words) as caught:
        arrays.reader_of(counting((2, 3, 4, 5)), "NHWC").gather(at, axes, **options)
    assert caught.value.code == code


def test_points_are_checked_even_where_the_rows_are_empty():
    with pytest.raises(TensorError, match="=3 is outside"):
        arrays.reader_of(np.empty((3, 0), "f4")).gather([3])
    with pytest.raises(TensorError, match="has length 0"):
        arrays.reader_of(np.empty((0, 3), "f4")).gather([0], outside="clamp")


def test_a_type_with_no_zero_cannot_be_surrounded_by_zeros():
    with pytest.raises(TensorError, match="no zero"):
        arrays.reader_of(np.ones(3, FLOAT8_E8M0)).gather([3], outside="zero")


def test_scatter_writes_its_points_and_no_other_byte(rng):
    for _ in range(400):
        case = Case(rng)
        at, part = case.points(rng), case.part(case.twin)
        values = arrays.random_bits(rng, (len(at), *part.shape[at.shape[1] :]), part.dtype)
        given = np.asfortranarray(values) if rng.random() < 0.3 else values
        View(case.info, case.buffer).scatter(at, given, case.axes, **case.selection)
        for number, point in enumerate(at):
            part[*point, ...] = values[number, ...]
        assert case.buffer == case.whole.tobytes()


def test_a_scatter_by_system_calls_writes_the_same_bytes(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "buffer"
    for _ in range(200):
        case = Case(rng)
        at = case.points(rng)
        values = arrays.random_bits(rng, case.part(case.twin)[(*at.T,)].shape, case.twin.dtype)
        options = scatter.ScatterOptions(case.axes, Selection(case.selection))
        plan = scatter.Scatter(case.info, at, values, options)
        path.write_bytes(case.buffer)
        with path.open("r+b") as file:
            write_points(file.fileno(), plan.target, plan.index, values)
        View(case.info, case.buffer).scatter(at, values, case.axes, **case.selection)
        assert path.read_bytes() == case.buffer


def test_few_rows_of_a_large_table_are_sparse():
    table = define("float16", (1_300_000, 768))
    assert is_sparse(table, np.zeros((1, 1000)))
    assert not is_sparse(table, np.zeros((1, 1_000_000)))
    assert not is_sparse(table.transposed(), np.zeros((1, 1)))


def test_scatter_quantizes_along_any_axis(rng):
    for _ in range(150):
        case = Case(rng, "i1", quantized=True)
        at, part = case.points(rng), case.part(case.twin)
        stored = arrays.random_bits(rng, (len(at), *part.shape[at.shape[1] :]), "i1")
        real = (stored - case.part(case.zeros)[(*at.T,)]) * case.part(case.scales)[(*at.T,)]
        View(case.info, case.buffer).scatter(at, real, case.axes, quantize=True, **case.selection)
        for point, row in zip(at, stored, strict=True):
            part[(*point,)] = row
        assert case.buffer == case.whole.tobytes()


def test_scatter_reads_its_values_before_it_writes():
    table = counting((4, 3))
    expected = table[::-1].copy()
    View(define("float32", table.shape), table).scatter([3, 2, 1, 0], table)
    assert_same(table, expected)


@pytest.mark.parametrize(
    ("at", "values", "options", "code", "words"),
    [
        ([0, 9], np.ones((2, 2), "i1"), {}, "out_of_bounds", r"point 1: index\[0\]=9"),
        ([0, 1], np.ones((2, 3), "i1"), {}, "shape_mismatch", r"is not \(2, 2\)"),
        ([0, 1], np.ones(2, "i1"), {}, "rank_mismatch", r"is not \(2, 2\)"),
        ([0, 1], np.ones((2, 2), "i4"), {}, "dtype_mismatch", "cast=True"),
        ([0, 1], np.ones((2, 2), "f4"), {}, "dtype_mismatch", "quantize=True"),
        (
            [0, 1],
            np.array([[1, 2], [300, 999]]),
            {"cast": True},
            "value_out_of_range",
            r"\[1, 0\]: 300",
        ),
        (
            [0, 1],
            np.array([[1, 2], [3, np.nan]]),
            {"quantize": True},
            "value_out_of_range",
            r"\[1, 1\]: NaN",
        ),
        ([0, 1], [[1, 2.5], [3, 4]], {}, "value_out_of_range", r"values\[0, 1\]: 2.5"),
    ],
)
def test_a_refused_scatter_says_why_and_changes_nothing(rng, at, values, options, code, words):
    table = np.zeros((4, 2), "i1")
    view = View(define("int8", table.shape, quantization=Quantization.of(0.5)), table)
    with pytest.raises(TensorError, match=words) as caught:
        view.scatter(at, values, **options)
    assert caught.value.code == code
    assert not table.any()


def test_a_bad_value_in_a_late_block_is_located():
    table, values = np.zeros((3000, 200), "f2"), np.ones((3000, 200), "f4")
    values[2900, 17] = 1e6
    with pytest.raises(TensorError, match=r"values\[2900, 17\]: 1000000"):
        View(define("float16", table.shape), table).scatter(range(3000), values, cast=True)
    assert not table.any()


def test_scatter_refuses_elements_that_overlap():
    with pytest.raises(TensorError, match="overlap"):
        View(define("uint8", (2, 2), strides=(0, 1)), bytearray(2)).scatter([0], [[1, 2]])


def reduced_by_numpy(op, values, axes):
    if values.dtype in SMALL_FLOATS:
        values = values.astype("f4")
    if op in ("sum", "mean"):
        return getattr(np, op)(values.astype("c16" if values.dtype.kind == "c" else "f8"), axes)
    if op == "absmax":
        return np.abs(values.astype(object) if values.dtype.kind == "i" else values).max(axes)
    return getattr(np, op)(values, axes[0] if op == "argmax" else axes)


@pytest.mark.parametrize("op", reduction.OPS)
def test_reduce_is_numpys(rng, op):
    for _ in range(250):
        quantized = rng.random() < 0.25
        case = Case(rng, "i1" if quantized else None, quantized, select_named=True)
        dtype, axes = case.twin.dtype, tuple(range(len(case.numbers)))
        if dtype.kind not in "biu" or (op in ("sum", "mean") and not quantized):
            values = rng.integers(-9, 9, case.twin.shape) / 2
            if dtype.kind not in "biuc":
                odd = rng.random(values.shape) < rng.choice([0, 0.1])
                values[odd] = rng.choice([np.nan, np.inf, -np.inf], odd.sum())
            case.fill(values * (1 - 2j) if dtype.kind == "c" else values)
        reader, part = Reader(case.info, case.buffer), case.part(case.real)
        unordered = dtype.kind == "c" and op in ("min", "max", "argmax")
        empty = 0 in part.shape[: len(axes)] and op not in ("sum", "mean")
        if unordered or empty or (op == "argmax" and len(axes) > 1):
            with pytest.raises(TensorError):
                reader.reduce(op, case.axes, **case.selection)
            continue
        found = reader.reduce(op, case.axes, **case.selection)
        with warnings.catch_warnings(action="ignore"):
            expected = np.asarray(reduced_by_numpy(op, part, axes))
        if op == "argmax":
            expected = np.arange(case.lengths[0])[case.index[case.numbers[0]]][expected]
        assert found.shape == expected.shape
        if op in ("sum", "mean"):
            assert found.dtype == expected.dtype
            np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-13)
        else:
            np.testing.assert_equal(found.tolist(), expected.tolist())
            assert op not in ("min", "max") or found.dtype == case.real.dtype


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("channels", [3, 70])
def test_reduce_in_many_blocks(layout, channels):
    nhwc = np.random.default_rng(0).standard_normal((2, 90, 300, channels), "f4")
    reader = arrays.reader_of(nhwc.transpose(["NHWC".index(x) for x in layout]), layout)
    np.testing.assert_allclose(reader.reduce("mean", "hw"), nhwc.mean((1, 2), "f8"), atol=1e-15)
    assert_same(reader.reduce("argmax", "c"), nhwc.argmax(3))
    assert_same(reader.reduce("absmax", "nhw"), np.abs(nhwc).max((0, 1, 2)))
    assert reader.reduce("min", n=1) == nhwc[1].min()


def test_reduce_at_the_ends_of_a_dtype():
    assert arrays.reader_of(np.array([-128, 5], "i1")).reduce("absmax") == 128
    assert arrays.reader_of(np.array([-(2**63), 5])).reduce("absmax").item() == 2**63
    assert arrays.reader_of(np.array([2**64 - 1, 5], "u8")).reduce("max").item() == 2**64 - 1
    assert arrays.reader_of(np.full(9, 60000, "f2")).reduce("sum") == 540_000
    assert arrays.reader_of(np.full(4, 1e308)).reduce("mean") == 1e308
    assert arrays.reader_of(np.array([1e308, 1e308, -1e308])).reduce("sum") == 1e308
    assert arrays.reader_of(np.array(2.5, DTYPES["bfloat16"])).reduce("max") == 2.5


def test_argmax_counts_in_the_whole_tensor():
    reader = arrays.reader_of(np.array([[9, 1, 5, 2], [0, 1, 2, 3]], "i4"), "NC")
    assert reader.reduce("argmax", "c", c=slice(1, None)).tolist() == [2, 3]
    assert reader.reduce("argmax", "c", c=1).tolist() == [1, 1]
    assert reader.reduce("argmax", n=1) == 3


@pytest.mark.parametrize(
    "job",
    [
        lambda view: view.gather([0, 1]),
        lambda view: view.gather([0.5], interpolate="linear"),
        lambda view: view.reduce("sum"),
        lambda view: view.scatter([0], np.ones((1, 1 << 22), "i1"), cast=True),
    ],
)
def test_a_long_job_stops_when_its_caller_has_gone(job):
    table, answers = np.zeros((2, 1 << 22), "u1"), iter([False, False, False, True])

    def run():
        caller_is_gone.set(lambda: next(answers))
        job(View(define("uint8", table.shape), table))

    with pytest.raises(TensorError, match="caller has gone"):
        contextvars.copy_context().run(run)
    assert not table.any()
