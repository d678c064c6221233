"""torch tensors, wherever an array goes."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

from tensorside_client import errors
from tests.support.api import assert_same
from tests.support.dtypes import DTYPES, random_bits

torch = pytest.importorskip("torch", reason="torch is not installed")


def as_tensor(array):
    flat = torch.frombuffer(bytearray(array.tobytes()), dtype=getattr(torch, array.dtype.name))
    return flat.reshape(array.shape)


def same_bits(found, expected):
    bits = [each.detach().contiguous().reshape(-1).view(torch.uint8) for each in (found, expected)]
    return (found.dtype, found.shape) == (expected.dtype, expected.shape) and torch.equal(*bits)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_up_and_down(client, name, dtype):
    array = random_bits(np.random.default_rng(0), (3, 4, 2), DTYPES[dtype])
    tensor = as_tensor(array)
    handle = client.load(name, tensor.permute(1, 0, 2)[::2])
    assert_same(handle.read(), array.transpose(1, 0, 2)[::2])
    assert same_bits(handle.torch(index=1), tensor[:, 2])
    assert same_bits(client.load(name + "0", tensor[0, 0, 0]).torch(), tensor[0, 0, 0])


def test_every_call_takes_one(client, name):
    weight = torch.nn.Parameter(torch.arange(12.0).reshape(4, 3).bfloat16())
    table = client.load(name, weight)
    table.assert_close(weight * 1)
    ids = torch.tensor([3, 0])
    assert table[ids].tolist() == table.gather(ids).tolist() == weight[ids].tolist()
    assert table[weight > 9].tolist() == [10, 11]
    assert table[ids[0], 1] == table.at(index=torch.tensor([3, 1])) == 10
    table[ids] = weight[:2] * 2
    table.scatter(ids[:1] - 1, -weight[:1])
    table[1] = [weight[3, 0], weight[3, 1], weight[3, 2]]
    assert table.torch().tolist() == [[6, 8, 10], [9, 10, 11], [0, -1, -2], [0, 2, 4]]
    empty = client.register(name + "2", shape=weight.shape, dtype=weight.dtype, fill=weight[0, 1])
    assert empty.torch().tolist() == [[1] * 3] * 4


def test_views_and_other_kinds_give_their_values(client, name):
    waves, eye = torch.tensor([1 + 2j, 3 - 1j]), torch.eye(2)
    with warnings.catch_warnings(action="ignore"):
        half_waves = waves.to(torch.complex32)
        steps = torch.quantize_per_tensor(eye, 0.5, 3, torch.qint8)
    for number, (data, expected) in enumerate(
        [
            (waves.conj(), [1 - 2j, 3 + 1j]),
            (waves.conj().imag, [-2, 1]),
            (half_waves, waves.tolist()),
            (eye.to_sparse(), eye.tolist()),
            (steps, eye.tolist()),
            (torch.ones(1).bfloat16().expand(2), [1, 1]),
        ]
    ):
        assert client.load(f"{name}{number}", data).read().tolist() == expected


def test_a_tensor_without_plain_values_is_refused_by_name(client, name):
    with warnings.catch_warnings(action="ignore"):
        refused = {
            "meta": torch.empty(2, device="meta"),
            "lazy": torch.nn.LazyLinear(2).weight,
            "nested": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
            "mask": torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])),
            "float4": torch.zeros(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        }
    for why, tensor in refused.items():
        with pytest.raises(errors.TensorsideError, match=f"member 'w': .*{why}"):
            client.load_many({"fine": torch.ones(1), "w": tensor}, prefix=name)
    assert client.tensors(name) == []


def test_a_state_dict_with_mixed_dtypes(client, name):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3).bfloat16(), torch.nn.BatchNorm1d(3))
    state = model.state_dict() | {"scale": torch.ones(2).to(torch.float8_e4m3fn)}
    loaded = client.load_many(state, prefix=name).loaded
    assert [handle.name for handle in loaded] == [name + key for key in state]
    assert all(map(same_bits, [handle.torch() for handle in loaded], state.values()))
    with pytest.raises(TypeError, match="state_dict"):
        client.load_many(model)


def test_the_mapped_buffer_is_not_copied(client, name):
    handle = client.load(name, torch.zeros(2, 3, dtype=torch.bfloat16))
    with handle.attach() as shared:
        tensor = shared.torch()
        assert tensor.data_ptr() == shared.address
        with shared.writing():
            tensor[1] += 2
    assert handle.torch().tolist() == [[0] * 3, [2] * 3]


def test_small_floats_need_no_ml_dtypes(server, name):
    script = """if True:
        import sys
        sys.modules["ml_dtypes"] = None
        import torch
        from tensorside_client import Client
        tensor = torch.tensor([1.5, -2], dtype=torch.bfloat16)
        handle = Client(sys.argv[1]).load_many({"w": tensor}, prefix=sys.argv[2]).loaded[0]
        handle[[1, 0]] = tensor
        handle.assert_close(tensor.flip(0))
        assert torch.equal(handle.torch(), tensor.flip(0))
    """
    subprocess.run([sys.executable, "-c", script, server.url, name], check=True)
