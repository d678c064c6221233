"""A stored load may cast as it stages or as it copies into place: the values are the same."""

import numpy as np
import pytest

from core import TensorError, define
from core.dtypes import DTYPES, SMALL_FLOATS, widened
from core.formats.npy import open_npy
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.storage import Store
from tests.support import arrays
from tests.support.api import npy


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", DTYPES.values(), ids=str)
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_every_pair_of_dtypes(shm_path, source, layout):
    values = arrays.random_bits(np.random.default_rng(0), (32, 16, 16), source)
    file = npy(values if layout == "HWC" else values.transpose(2, 0, 1).copy())
    options = LoadOptions(
        layout=layout, cast=True, dtype=source if source in SMALL_FLOATS else None
    )
    with Store(shm_path) as store:
        for name, dtype in DTYPES.items():
            store.register(name, define(dtype, values.shape, padding=[[0, 0], [1, 0], [0, 1]]))
            try:
                store.load(name, open_npy(Stream.of(file), store.limits), options)
            except TensorError as error:
                assert error.code == "value_out_of_range"
                assert source.itemsize >= dtype.itemsize or not np.can_cast(source, dtype)
                continue
            with store.read(name) as lock:
                found = widened(lock.tensor.reader.array())
            np.testing.assert_array_equal(found, widened(widened(values).astype(dtype)))
