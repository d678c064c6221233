"""Pairing by values, on runs that have the traps of real exports."""

from functools import partial

import numpy as np
import pytest

from core.runs.alignment import align
from core.runs.drop import largest_drop
from core.runs.likeness import Layer, sample_of
from tests.support.arrays import reader_of

SHAPE = (1, 6, 27, 27)


def aligned(ours, theirs, layouts=(None, None)):
    """Runs are dicts of arrays. Gives a dict of names."""
    runs = [
        [
            Layer(
                x.shape, layout, str(name).endswith(".q"), partial(sample_of, reader_of(x, layout))
            )
            for name, x in run.items()
        ]
        for run, layout in zip((ours, theirs), layouts, strict=True)
    ]
    return {list(ours)[row]: list(theirs)[column] for row, column in align(*runs, np.empty)}


def snr(actual, expected):
    with np.errstate(all="ignore"):
        return 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))


def weak_pairs(ours, theirs, least=40):
    pairs = aligned(ours, theirs).items()
    return [name for name, twin in pairs if not snr(ours[name], theirs[twin]) > least]


def residual_network(exported, fault=None, spoil=None, quantized=False):
    """As modules give it, with identities; or as an export does, with batch norms folded."""
    rng, noise, run = np.random.default_rng(0), np.random.default_rng(exported), {}

    def give(name, values, modules=True, export=True):
        values = spoil(values, run) if name == fault else values
        if exported:
            values = values * (1 + noise.normal(0, 1e-6, SHAPE))
        if export if exported else modules:
            run[name] = values
        if quantized and export:
            values = run[f"{name}.q"] = run[f"{name}.dq"] = np.round(values * 40) / 40
        return values

    def conv_and_norm(name, x):
        mixed = np.einsum("oc,nchw->nohw", rng.normal(0, 0.4, (6, 6)), x)
        give(f"{name}.conv", mixed, export=False)
        return give(name, mixed * rng.uniform(0.5, 1.5, (6, 1, 1)) + rng.normal(0, 0.3, (6, 1, 1)))

    x = rng.normal(size=SHAPE)
    for block in range(4):
        y = conv_and_norm(f"{block}.first", x)
        give(f"{block}.dropout", y, export=False)
        y = conv_and_norm(f"{block}.second", give(f"{block}.relu", np.maximum(y, 0)))
        shortcut = conv_and_norm(f"{block}.shortcut", x)
        give(f"{block}.sequential", shortcut, export=False)
        total = give(f"{block}.add", y + shortcut, modules=False)
        x = give(f"{block}.out", np.maximum(total, 0))
        give(f"{block}.block", x, export=False)
    return run


def test_a_correct_export_pairs_with_its_twins_and_nothing_else():
    export, modules = residual_network(True), residual_network(False)
    twins = {name: name for name in export if name in modules}
    assert aligned(export, modules) == twins
    assert aligned(modules, export) == twins


def test_a_quantizer_makes_no_bad_pair():
    export, modules = residual_network(True, quantized=True), residual_network(False)
    assert weak_pairs(export, modules, 20) == []
    assert len(aligned(export, modules)) >= 20


FAULTS = {
    "transposed": lambda x, run: x.swapaxes(2, 3),
    "scaled": lambda x, run: x * 1.5,
    "negated": lambda x, run: -x,
    "shifted": lambda x, run: x + 1,
    "zeros": lambda x, run: x * 0,
    "nan": lambda x, run: x * np.nan,
    "one spike": lambda x, run: x + 1e3 * (np.arange(x.size) == 777).reshape(x.shape),
    "noise": lambda x, run: np.random.default_rng(5).normal(size=x.shape),
}


@pytest.mark.parametrize("spoil", FAULTS)
@pytest.mark.parametrize("layer", ["0.first", "1.relu", "1.second", "2.shortcut"])
def test_a_layer_that_went_wrong_is_the_first_weak_pair(layer, spoil):
    export = residual_network(True, layer, FAULTS[spoil])
    assert weak_pairs(export, residual_network(False))[0] == layer


@pytest.mark.parametrize("spoil", FAULTS)
def test_a_fault_that_does_not_spread_is_paired_too(spoil):
    modules = residual_network(False)
    for layer in ["0.first", "1.relu", "1.second", "3.out"]:
        export = residual_network(True)
        export[layer] = FAULTS[spoil](export[layer], export)
        # Where a layer is like nothing, the sum before it may be the nearest to its twin.
        assert weak_pairs(export, modules)[0] in (layer, layer.replace("out", "add"))


def test_an_activation_that_does_nothing_is_the_first_weak_pair():
    export = residual_network(True, "1.relu", lambda x, run: run["1.first"])
    modules = residual_network(False)
    del modules["1.dropout"]  # which would be its twin, so that it looked like a dropped layer
    assert weak_pairs(export, modules)[0] == "1.relu"


def embedding_layer(exported, fault=0):
    """BERT's. An export keeps the last two embeddings as constants, and shows their sums."""
    words, kinds, positions = np.random.default_rng(0).normal(size=(3, *SHAPE))
    typed = words + kinds
    placed = typed + positions
    if exported:
        run = {"words": words, "typed": typed, "placed": placed + fault}
    else:
        run = {"words": words, "kinds": kinds, "positions": positions}
    return run | {"norm": np.tanh(3 * placed), f"only {exported}": np.ones(2 + exported)}


def test_a_term_that_became_a_constant_is_not_paired_with_its_sum():
    export, modules = embedding_layer(True), embedding_layer(False)
    assert aligned(export, modules) == aligned(modules, export) == {x: x for x in ("words", "norm")}
    assert weak_pairs(embedding_layer(True, fault=1), modules) == ["placed"]


def test_a_folded_convolution_is_not_paired_with_an_activation_that_no_module_returns():
    export, modules = residual_network(True), residual_network(False)
    modules = {name: values for name, values in modules.items() if "relu" not in name}
    twins = {name: name for name in export if name in modules}
    assert aligned(export, modules) == aligned(modules, export) == twins


def test_a_repeat_is_known_past_tensors_of_other_shapes():
    x, product, y = np.random.default_rng(0).normal(size=(3, *SHAPE))
    modules = {"lstm": x, "state": np.ones(3), "dropout": x, "linear": y}
    assert weak_pairs({"lstm": x, "product": product, "linear": y}, modules) == []


def test_a_state_that_comes_in_another_order_is_not_paired_with_a_stranger():
    rng = np.random.default_rng(0)
    x, sequence = rng.normal(size=(2, 2, 5, 80))
    state, mean, y, noise = rng.normal(size=(4, 2, 80))
    modules = {"x": x, "gru/0": sequence, "gru/1": state, "fc": y}
    nodes = {"x": x, "Y_h": state, "Transpose": sequence, "ReduceMean": mean, "Gemm": y}
    assert weak_pairs(nodes, modules) == weak_pairs(modules, nodes) == []
    assert weak_pairs(nodes | {"Gemm": y + noise}, modules) == ["Gemm"]
    assert weak_pairs(nodes | {"Y_h": state + noise}, modules) != []


def attention_block(exported, spoil=lambda x: x, wrong="projection"):
    """A module returns the attention's weights last, and an export computes them first."""
    rng = np.random.default_rng(0)
    run = dict(zip(["x", "projection", "y"], rng.normal(size=(3, 12, 64)), strict=True))
    run["weights"] = rng.random((4, 12, 12))
    run[wrong] = spoil(run[wrong])
    order = ["weights", "projection"] if exported else ["projection", "weights"]
    return {name: run[name] for name in ["x", *order, "y"]}


SLIGHT_FAULTS = {
    "scaled": lambda x: x * 1.012,
    "doubled": lambda x: x * 2,
    "noisy": lambda x: x + np.random.default_rng(1).normal(0, 0.02, x.shape),
}


@pytest.mark.parametrize("spoil", SLIGHT_FAULTS)
@pytest.mark.parametrize("wrong", ["projection", "weights"])
def test_of_two_crossing_pairs_the_wrong_one_stays(wrong, spoil):
    modules = attention_block(False)
    assert weak_pairs(attention_block(True), modules) == []
    export = attention_block(True, SLIGHT_FAULTS[spoil], wrong)
    assert aligned(export, modules) == {name: name for name in ("x", wrong, "y")}
    assert weak_pairs(export, modules) == weak_pairs(modules, export) == [wrong]


@pytest.mark.parametrize("seed", range(30))
def test_both_orders_are_kept_however_noisy_layers_are_shuffled(seed):
    rng = np.random.default_rng(seed)
    theirs = dict(enumerate(rng.normal(size=(12, 200))))
    ours = {
        name: theirs[name] + rng.normal(0, 10 ** rng.uniform(-5, -1), 200)
        for name in np.argsort(np.arange(12) + rng.normal(0, 1.5, 12)).tolist()
    }
    pairs = aligned(ours, theirs)
    assert list(pairs) == [name for name in ours if name in pairs]
    assert list(pairs.values()) == sorted(set(pairs.values()))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("layer", ["1.second", "1.shortcut", "2.relu"])
def test_a_wrong_layer_is_not_excused_by_a_folded_convolution_beside_it(layer, seed):
    export, modules = residual_network(True), residual_network(False)
    export[layer] = np.random.default_rng(seed + 10).normal(size=SHAPE)
    assert weak_pairs(export, modules)[0] == layer
    assert weak_pairs(modules, export) != []


def test_a_dropout_before_a_wrong_layer_is_not_blamed():
    x, total, y, noise = np.random.default_rng(0).normal(size=(4, *SHAPE))
    modules = {"x": x, "dropout": x, "norm": y, "other": np.ones(3)}
    assert weak_pairs({"x": x, "total": total, "norm": y + noise}, modules) == ["norm"]


def test_runs_of_the_same_model_pair_layer_for_layer():
    modules = residual_network(False)
    for name in modules:
        spoiled = modules | {name: FAULTS["noise"](modules[name], None)}
        assert aligned(spoiled, modules) == {name: name for name in modules}


def test_a_repeat_that_is_spoiled_in_one_place_is_paired():
    x, y = np.random.default_rng(0).normal(size=(2, *SHAPE))
    ours = {"x": x, "dropout": FAULTS["one spike"](x, None), "y": y}
    assert weak_pairs(ours, {"x": x, "dropout": x, "other": np.ones(3), "y": y}) == ["dropout"]


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_layers_that_differ_only_by_a_factor_or_are_constant_find_their_twins(scale):
    x = np.random.default_rng(0).normal(size=SHAPE) * scale
    ours = {f"times {k}": x * k for k in range(1, 7)}
    ours |= {f"all {k}": np.full(SHAPE, k * scale) for k in range(4)}
    ours |= {"empty": np.zeros((0, 3)), "scalar": np.array(scale)}
    theirs = {
        name: ours[name] for name in ("times 2", "times 5", "all 0", "all 2", "empty", "scalar")
    }
    assert aligned(ours, theirs) == {name: name for name in theirs}


def test_a_constant_that_comes_elsewhere_displaces_no_layer():
    x = np.random.default_rng(0).normal(size=SHAPE)
    noisy, mask = x + np.random.default_rng(1).normal(0, 0.1, SHAPE), np.ones((4, 4))
    assert aligned({"mask": mask, "x": x}, {"x": noisy, "mask": mask}) == {"x": "x"}


def test_axes_line_up_by_name_where_both_have_a_layout():
    ours = dict(enumerate(np.random.default_rng(0).normal(size=(5, 1, 20, 20, 20))))
    theirs = {name: ours[name].transpose(0, 2, 3, 1) for name in (1, 3)}
    assert aligned(ours, theirs, ("NCHW", "NHWC")) == {1: 1, 3: 3}
    same_order = {name: ours[name][0] for name in (1, 3)}
    assert aligned(ours, same_order, ("NCHW", None)) == {1: 1, 3: 3}
    assert aligned(same_order, ours, (None, "NCHW")) == {1: 1, 3: 3}


@pytest.mark.parametrize(
    ("snrs", "where"),
    [
        ([np.inf, 130, 125, 3, 2], 3),
        ([np.inf, np.inf, 20, 15], 2),
        ([np.inf, 300], 1),
        ([100, 10, -np.inf, -np.inf], 2),
        ([np.inf, np.inf], None),
        ([10, 20], None),
        ([], None),
    ],
)
def test_the_largest_drop(snrs, where):
    assert largest_drop(list(enumerate(snrs))) == where
