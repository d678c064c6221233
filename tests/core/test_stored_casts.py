"""A stored load may cast as it stages or as it copies into place: the values are the same."""

import numpy as np
import pytest

from core import TensorError, define
from core.casting import cast
from core.dtypes import DTYPES, SMALL_FLOATS, widened
from core.formats.npy import open_npy
from core.formats.stream import Stream
from core.loader import LoadOptions
from core.storage import Store
from core.storage.writes.loading import Load
from tests.support import arrays
from tests.support.api import npy


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", DTYPES.values(), ids=str)
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("tame", [False, True])
def test_every_pair_of_dtypes(shm_path, source, layout, tame):
    rng = np.random.default_rng(0)
    values = arrays.random_bits(rng, (32, 16, 16), source)
    values = rng.uniform(0, 100, values.shape).astype(source) if tame else values
    file = npy(values if layout == "HWC" else values.transpose(2, 0, 1).copy())
    options = LoadOptions(
        layout=layout, cast=True, dtype=source if source in SMALL_FLOATS else None
    )
    with Store(shm_path) as store:
        for name, dtype in DTYPES.items():
            store.register(name, define(dtype, values.shape, padding=[[0, 0], [1, 0], [0, 1]]))
            try:
                store.load(Load(name, open_npy(Stream.of(file), store.limits), options))
            except TensorError as error:
                assert error.code == "value_out_of_range"
                with pytest.raises(TensorError):
                    cast(values, dtype)
                continue
            with store.read(name) as lock:
                found = widened(lock.tensor.reader.array())
            np.testing.assert_array_equal(found, widened(cast(values, dtype)))


def test_a_late_overflow_is_refused_in_fresh_and_in_warm_staging(shm_path):
    fine, options = np.ones(400_000, "f4"), LoadOptions(cast=True)
    with Store(shm_path) as store:

        def load(array):
            return store.load(Load("t", open_npy(Stream.of(npy(array)), store.limits), options))

        store.register("t", define("float16", fine.shape))
        for version in (1, 2):
            with pytest.raises(TensorError, match="70000"):
                load(np.append(fine[1:], np.float32(70_000)))
            assert load(fine).version == version
