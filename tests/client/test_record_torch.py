"""`client.record`, on small torch modules."""

import copy
import dataclasses
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from tensorside_client import errors

torch = pytest.importorskip("torch", reason="torch is not installed")
nn = torch.nn


class Apply(nn.Module):
    """Its forward is `function(self, x)`."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture
def prefix(name):
    return f"{name}/"


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(2, 3, 4, 5)


@pytest.fixture
def model(x):
    block = nn.Sequential(nn.Conv2d(3, 6, 1), nn.ReLU(inplace=True))
    return nn.Sequential(block, nn.Flatten(), nn.Linear(120, 7))


@pytest.fixture
def record(client, prefix):
    def run(model, *inputs, **options):
        with client.record(model, prefix, **options):
            model(*inputs)
        return client.snapshot(prefix)

    return run


def assert_run(found, expected):
    assert list(found) == list(expected)
    for name, tensor in expected.items():
        np.testing.assert_array_equal(found[name], tensor.detach().numpy(), strict=True)


def test_a_layer_is_copied_before_the_next_overwrites_it(record, model, x):
    before = model[0][0](x)
    after = before.relu()
    assert before.min() < 0
    expected = {"0.0": before, "0.1": after, "0": after, "1": after.flatten(1), "2": model(x)}
    assert_run(record(model, x), expected | {"outputs/0": model(x)})


def test_the_order_is_that_of_execution_and_each_call_counts(record, x):
    model = Apply(
        lambda m, x: m.act(m.late(m.act(x)) - 1), late=nn.Tanh(), unused=nn.Tanh(), act=nn.ReLU()
    )
    late = x.relu().tanh()
    last = (late - 1).relu()
    assert_run(record(model, x), {"act": x.relu(), "late": late, "act@2": last, "outputs/0": last})


def test_tensors_are_found_in_whatever_a_layer_returns(record, x):
    class Pair(NamedTuple):
        left: object
        right: object

    @dataclasses.dataclass
    class Box:
        inner: object

    def parts(_, x):
        return x, None, {"a": [x + 1], "text": "no", 3: Pair(None, Box(x + 2))}, object()

    model = Apply(lambda m, x: m.parts(m.nothing(x) or x), parts=Apply(parts))
    model.nothing = Apply(lambda *_: None)
    layers = {"parts/0": x, "parts/2/a/0": x + 1, "parts/2/3/right/inner": x + 2}
    outputs = {"outputs/0": x, "outputs/1": x + 1, "outputs/2": x + 2}
    assert_run(record(model, x), layers | outputs)


def test_each_call_of_the_model_adds_its_outputs(client, prefix, x):
    model = nn.Sequential(nn.Tanh())
    with client.record(model, prefix) as run:
        run.add("input", x)
        model(model(x))
    once, twice = x.tanh(), x.tanh().tanh()
    expected = {"input": x, "0": once, "outputs/0": once, "0@2": twice, "outputs/1": twice}
    assert_run(client.snapshot(prefix), expected)
    assert [tensor.name for tensor in run.loaded] == [prefix + name for name in expected]
    with pytest.raises(errors.InvalidRequest, match="has ended"):
        run.add("late", x)


def test_no_layer_takes_the_name_of_an_output_or_of_another(record, x):
    outputs = Apply(lambda _, x: (x, {1: x + 1, "1": x + 2}))
    model = Apply(lambda m, x: m.outputs(x)[0] + 5, outputs=outputs)
    expected = {"outputs/0@2": x, "outputs/1/1": x + 1, "outputs/1/1@2": x + 2, "outputs/0": x + 5}
    assert_run(record(model, x), expected)


def test_globs_choose_layers_and_the_outputs_stay(record, model, x):
    assert list(record(model, x, include="0*")) == ["0.0", "0.1", "0", "outputs/0"]
    assert list(record(model, x, include=["2", "0.*"], exclude="*.1")) == ["0.0", "2", "outputs/0"]
    assert list(record(model, x, exclude="*")) == ["outputs/0"]
    with pytest.raises(errors.InvalidRequest, match=r"'0\.2\*' matches no layer; some are"):
        record(model, x, include=["1", "0.2*"])


def test_each_rank_has_its_layout_and_none_carries_over(client, prefix, record, model, x):
    def layouts(**options):
        record(model, x, include=["0", "1"], **options)
        return [tensor.layout for tensor in client.tensors(prefix, order="loaded")]

    assert layouts(layout=["NC", "NCHW"]) == ["NCHW", "NC", "NC"]
    assert layouts(layout="NCHW") == ["NCHW", None, None]
    assert layouts() == [None, None, None]


@pytest.mark.parametrize(
    ("prefix", "layout", "words"),
    [
        ("run", None, "ends in /"),
        ("a/", "NCHW,NC", "one for each"),
        ("a/", ["NC", "HW"], "one rank"),
    ],
)
def test_a_mistake_shows_before_the_model_runs(client, model, prefix, layout, words):
    with pytest.raises(errors.InvalidRequest, match=words):
        client.record(model, prefix, layout=layout).__enter__()


def test_a_failure_leaves_the_earlier_run_whole_and_no_hooks(client, prefix, record, model, x):
    record(model, x)
    earlier = [tensor.descriptor for tensor in client.tensors(prefix)]
    with pytest.raises(ZeroDivisionError), client.record(model, prefix):
        model(x + 1).sum().item() / 0
    with pytest.raises(errors.InvalidRequest, match="nothing was"), client.record(model, prefix):
        pass
    with pytest.raises(errors.InvalidRequest, match=r"layer '0\.0': .* meta device"):
        record(model.to("meta"), x.to("meta"))
    assert [tensor.descriptor for tensor in client.tensors(prefix)] == earlier
    assert not any(module._forward_hooks for module in model.modules())


def test_a_full_disk_says_where_the_room_is_needed(record, model, x, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **kw: open("/dev/full", "r+b"))  # noqa: SIM115
    with pytest.raises(errors.NoSpace, match="TMPDIR"):
        record(model, x)


def test_dtypes_are_kept_and_gradients_still_flow(client, prefix, model, x):
    model, x = model.bfloat16().to(memory_format=torch.channels_last), x.bfloat16()
    with client.record(model, prefix):
        model(x).sum().backward()
    assert model[0][0].weight.grad.any()
    stored = client[prefix + "0.0"].torch()
    assert stored.dtype == torch.bfloat16
    assert torch.equal(stored, model[0][0](x))


def test_scalars_and_empty_tensors(record, x):
    model = Apply(lambda _, x: (x.sum(), x[:0], x > 0))
    expected = {"outputs/0": x.sum(), "outputs/1": x[:0], "outputs/2": x > 0}
    assert_run(record(model, x), expected)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_padded_batch_in_torchs_own_encoder(client, prefix):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    x, padding = torch.randn(2, 3, 8), torch.tensor([[0, 0, 0], [0, 0, 1]], dtype=torch.bool)
    with torch.no_grad(), client.record(model, prefix):
        result = model(x, src_key_padding_mask=padding)
    assert torch.equal(client[prefix + "layers.0/1"].torch(), result[1, :2])
    assert torch.equal(client[prefix + "outputs/0"].torch(), result)


def test_a_copy_of_the_model_is_not_recorded(client, prefix, model, x):
    with client.record(model, prefix) as run:
        twin = copy.deepcopy(model)
        twin(model[0](x)[:, :3])
    twin(x)
    assert [tensor.name.removeprefix(prefix) for tensor in run.loaded] == ["0.0", "0.1", "0"]


def test_threads_do_not_mix_their_tensors(client, prefix):
    model = nn.Identity()
    with client.record(model, prefix), ThreadPoolExecutor(4) as pool:
        list(pool.map(model, [torch.full((600, 600), n).T for n in range(12)]))
    arrays = client.snapshot(prefix).values()
    assert sorted(np.unique(array).tolist() for array in arrays) == [[n] for n in range(12)]


def test_a_compiled_module_is_one_layer_and_stays_compiled(client, prefix, record, x):
    graphs = []

    def faulty(graph, _inputs):
        graphs.append(graph)
        return lambda *inputs: [result + 1 for result in graph(*inputs)]

    block = Apply(lambda m, x: m.act(x), act=nn.Tanh())
    wrapped = nn.Sequential(torch.compile(block, backend=faulty))
    for _ in ("cold", "warm"):
        assert_run(record(wrapped, x), {"0": x.tanh() + 1, "outputs/0": x.tanh() + 1})
    block.compile(backend=faulty)
    for _ in ("cold", "warm"):
        with client.record(block, prefix) as run:
            block(x)
        assert_run(client.snapshot(prefix), {"outputs/0": x.tanh() + 1})
        assert list(run.skipped) == ["*"]
    assert all("tanh" in graph.code for graph in graphs)


def test_only_a_module_is_recorded(record, x):
    with pytest.raises(TypeError, match=r"torch\.nn\.Module; got a function"):
        record(lambda x: x, x)


def test_a_run_is_not_kept_in_memory(client, prefix):
    model = nn.Sequential(*[Apply(lambda _, x: x + 1) for _ in range(20)])
    x = np.zeros(1 << 20, np.float32)  # tracemalloc sees NumPy's memory, and not torch's
    tracemalloc.start()
    try:
        with client.record(model, prefix):
            model(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert client[prefix + "19"].stats().min == 20
    assert peak < 5 * x.nbytes
    client.delete_prefix(prefix)
