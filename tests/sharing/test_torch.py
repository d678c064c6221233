"""The buffer as a torch tensor."""

import ml_dtypes
import numpy as np
import pytest

from tensorside_client import errors

torch = pytest.importorskip("torch", reason="torch is not installed")


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_torch_computes_on_the_buffer_itself(client, name, dtype):
    tensor = client.register(name, shape=[2, 3], dtype=dtype, padding=[[1, 0], [0, 2]], fill=1)
    shared = tensor.attach()
    with shared.writing():
        shared.torch().copy_(torch.arange(6).reshape(2, 3))
    with shared.reading():
        assert shared.torch().data_ptr() == shared.address
        assert shared.torch().float().sum() == 15
    assert (tensor.version, tensor.read().tolist()) == (2, [[0, 1, 2], [3, 4, 5]])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_layer_that_works_in_place_does_not_pass_for_a_reader(client, name, mode):
    tensor = client.load(name, np.array([-1.0, 1.0]))
    shared = tensor.attach()
    with pytest.raises(errors.Torn, match="in place"), mode(), shared.reading():
        torch.nn.ReLU(inplace=True)(shared.torch()[:1])
    with pytest.raises(errors.Torn):
        tensor.read()
    client.load(name, np.array([-1.0, 1.0]))
    with shared.reading() as array:
        assert array.tolist() == [-1, 1]
