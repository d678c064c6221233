import io
import math
import threading

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from tensorside_client import Client, errors
from tests.support.api import counting


@pytest.fixture
def array():
    values = counting((1, 4, 5, 3))
    values[0, 2, 1, 0] = np.nan
    return values


@pytest.fixture
def tensor(client, name, array):
    return client.load(name, array, layout="NHWC")


def test_statistics(tensor, array):
    found = tensor.stats(bins=4, top=1, by="c")
    assert (found.count, found.nan, found["max"]) == (60, 1, 60)
    assert found.mean == pytest.approx(np.nanmean(array))
    assert np.isnan(array[found.first_nonfinite])
    assert array[found.top[0].index] == found.top[0].value == array[found.argmax]
    assert found.histogram.counts == np.histogram(array[np.isfinite(array)], 4)[0].tolist()
    assert [channel.nan for channel in found.by] == [1, 0, 0]
    assert tensor.stats(h=slice(3, None), c=-1).min == array[0, 3:, :, -1].min()
    assert len(tensor.stats(by=0, index=np.s_[..., ::2]).by) == 1


def test_a_comparison_is_true_only_if_close(client, tensor, array, tmp_path):
    np.save(path := tmp_path / "expected.npy", array)
    other = client.load(tensor.name + "other", array.transpose(0, 3, 1, 2), layout="NCHW")
    for expected in (array, path, other, array.astype(ml_dtypes.bfloat16)):
        assert tensor.compare(expected)
    assert not tensor.compare(array + 0.5)
    assert tensor.compare(array + 0.5, atol=0.5)
    assert not tensor.compare(array.astype(float) + 1e-9, atol=0, rtol=0)
    assert tensor.compare(array[..., 1], c=1, atol=1e20)
    found = tensor.compare(np.nan_to_num(array))
    assert (found.mismatches, found.max_abs_error) == (1, math.inf)
    assert found.worst.index == (0, 2, 1, 0) and math.isnan(found.worst.value)


def test_a_namesake_does_not_stand_in_for_a_tensor_elsewhere(tensor, server):
    elsewhere = Client(server.url.replace("127.0.0.1", "localhost"))[tensor.name]
    with pytest.raises(errors.InvalidRequest, match="localhost"):
        tensor.compare(elsewhere)


def test_images(tensor, array):
    image = tensor.image(c=1, colormap="gray", vmin=0)
    assert Image.open(io.BytesIO(image)).size == (5, 4)
    assert (image.low, image.high, image.version) == (0, array[..., 1].max(), 1)
    assert tensor.image(c=1, percentile=75).high < image.high
    assert tensor.image(c=1, against=tensor).low == 0


def test_waiting_for_a_version(client, tensor, array):
    assert tensor.wait(1) == 1
    with pytest.raises(TimeoutError):
        tensor.wait(timeout=0.01)
    loading = threading.Timer(0.05, client.load, [tensor.name, array])
    loading.start()
    assert tensor.wait(timeout=60) == 2
    loading.join()
    client.load(tensor.name, np.zeros(2), replace=True)
    with pytest.raises(errors.NotFound, match="anew"):
        tensor.wait(3)
