"""Which tensor of one run is compared with which of another: by names, by a map, or by values."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from core.dtypes import Array
from core.errors import InvalidRequest, NotFound, TensorError
from core.inspection.comparison import compare
from core.inspection.pairing import line_up
from core.inspection.part import Part
from core.inspection.statistics import summarize
from core.inspection.tolerance import Tolerance
from core.limits import check_limit
from core.operations.runs import Attempts, definitions, layout_for, list_run
from core.runs.alignment import align
from core.runs.likeness import Layer, sample_of, sample_size
from core.selection import Selection
from core.storage import Store
from core.storage.catalog import Listed
from core.tensor import Shape

type Pairs = dict[str, str]  # whole names, in the order of the first run

OUTPUTS = "outputs/"  # the model's own, which pair by name even where the layers pair by values
MOST_LAYERS = 10_000  # of a run that pairs by values: time and room grow with the product of two


class Run(NamedTuple):
    prefix: str
    tensors: dict[str, Listed]  # by whole name, in order

    @classmethod
    def of(cls, store: Store, prefix: str, other_prefix: str) -> Self:
        """If one prefix continues the other (`run`, `run2`), its tensors are its alone."""
        listing = list_run(store, prefix)
        if len(other_prefix) > len(prefix):
            listing = [tensor for tensor in listing if not tensor.name.startswith(other_prefix)]
        if not listing:
            raise NotFound(
                f"there is no tensor under {prefix}", "load the run, or see {list_tensors}"
            )
        return cls(prefix, {tensor.name: tensor for tensor in listing})

    def is_output(self, name: str) -> bool:
        return name.startswith(self.prefix + OUTPUTS)


class Suspect(NamedTuple):
    """An unpaired tensor that may be a fault, and not just a layer that the other run fused."""

    name: str
    reason: str


def pair_by_names(ours: Run, theirs: Run) -> Pairs:
    twins = ((name, theirs.prefix + name.removeprefix(ours.prefix)) for name in ours.tensors)
    return {name: twin for name, twin in twins if twin in theirs.tensors}


def pair_by_map(ours: Run, theirs: Run, names: Mapping[str, str]) -> Pairs:
    """A name that is in neither run stays, so that its pair fails."""
    if not names:
        raise InvalidRequest("the map of pairs is empty, which shows nothing; name at least one")
    pairs = {ours.prefix + name: theirs.prefix + twin for name, twin in names.items()}
    return {name: pairs[name] for name in ours.tensors if name in pairs} | pairs


def pair_by_values(
    store: Store, ours: Run, theirs: Run, layout: str | None, attempts: Attempts
) -> Pairs:
    left, right = (_layers(store, run, layout, attempts) for run in (ours, theirs))
    with store.scratch() as scratch:
        aligned = align(list(left.values()), list(right.values()), scratch.empty)
    our_names, their_names = list(left), list(right)
    pairs = {our_names[row]: their_names[column] for row, column in aligned}
    by_name = pair_by_names(ours, theirs)
    pairs |= {name: twin for name, twin in by_name.items() if ours.is_output(name)}
    return {name: pairs[name] for name in ours.tensors if name in pairs}


def suspects(store: Store, run: Run, paired: Sequence[str], attempts: Attempts) -> list[Suspect]:
    """A dropped layer looks like a fused one, unless it is one of these."""
    found, last, taken = [], next(reversed(run.tensors)), set(paired)
    for name in run.tensors:
        if name in taken:
            continue
        if run.is_output(name):
            found.append(Suspect(name, "is an output of the model"))
        elif isinstance(nan := attempts.make(partial(_holds_nan, store, name)), TensorError):
            found.append(Suspect(name, f"cannot be read: {nan.cause}"))
        elif nan:
            found.append(Suspect(name, "holds a NaN"))
        elif name == last and not _equals_any(store, name, paired, attempts):
            found.append(Suspect(name, "is the last of its run, and equals no paired tensor"))
    return found


def _layers(store: Store, run: Run, layout: str | None, attempts: Attempts) -> dict[str, Layer]:
    listing = [tensor for name, tensor in run.tensors.items() if not run.is_output(name)]
    way_out = "record fewer layers, or pair them by names or by a map"
    check_limit(len(listing), MOST_LAYERS, "tensors in a run that pairs by values", way_out)

    def read(name: str, shape: Shape, layout: str | None, by_name: bool) -> Array | None:
        with store.read(name) as lock:
            reader = lock.tensor.reader
            return sample_of(reader.named(layout), by_name) if reader.shape == shape else None

    def sample(name: str, shape: Shape, layout: str | None, by_name: bool) -> Array:
        """A tensor that cannot be read still pairs by its shape, and then fails."""
        found = attempts.make(partial(read, name, shape, layout, by_name))
        return found if isinstance(found, np.ndarray) else np.zeros(sample_size(shape))

    layers = {}
    for info in definitions(store, listing):
        axes = info.layout or layout_for(info, layout)
        sampler = partial(sample, info.name, info.shape, axes)
        layers[info.name] = Layer(info.shape, axes, info.quantization is not None, sampler)
    return layers


def _holds_nan(store: Store, name: str) -> bool:
    with store.read(name) as lock:
        return summarize(Part.of(lock.tensor.reader, Selection()), store.limits)["nan"] > 0


def _equals_any(store: Store, name: str, others: Sequence[str], attempts: Attempts) -> bool:
    def equals(other: str) -> bool:
        with store.read_together([name, other]) as (ours, theirs):
            sides = line_up(ours.tensor.reader, theirs.tensor.reader, Selection(), None)
            return compare(*sides, Tolerance(0, 0), store.limits)["close"]

    return any(attempts.make(partial(equals, other)) is True for other in reversed(others))
