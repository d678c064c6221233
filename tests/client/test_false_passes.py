"""What has not been looked at never passes."""

import numpy as np
import pytest

from tensorside_client.errors import NotFound
from tests.support.api import assert_same, npy


def test_a_mistyped_prefix_is_no_finite_run(client, tensorctl, name):
    with pytest.raises(NotFound, match=name):
        client.stats(f"{name}/")
    tensorctl("stats", "--prefix", f"{name}/", "--nonfinite", code=3)


@pytest.mark.parametrize(
    ("stray", "code"), [("README.txt", 0), ("config.json", 0), ("conv2.txt", 1), ("conv2", 1)]
)
def test_folders_with_a_dump_that_was_skipped_differ(tensorctl, tmp_path, stray, code):
    for side in "ab":
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "conv1.npy", np.ones(3))
        (tmp_path / side / stray).write_text(f"{ord(side)} 2 3")
    tensorctl("compare", "a", "b", code=code)


def test_a_scale_describes_the_integers_and_not_their_float_twin(tensorctl, tmp_path):
    np.save(tmp_path / "q.npy", np.array([2, 4], "i1"))
    np.save(tmp_path / "f.npy", np.array([1, 2], "f4"))
    tensorctl("compare", "q.npy", "f.npy", code=1)
    for sides in (["q.npy", "f.npy"], ["f.npy", "q.npy"]):
        tensorctl("compare", *sides, "--scale", 0.5)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_a_file_in_memory_loads_as_a_file(client, name, kind):
    array = np.arange(3.0)
    assert_same(client.load(name, kind(npy(array))).read(), array)
