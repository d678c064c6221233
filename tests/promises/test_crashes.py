"""Promises 2 and 3: a write is all or nothing, and an acknowledged one survives."""

import errno

import pytest

from tests.promises import THOROUGH, sweeps
from tests.promises.writes import WRITES

every_write = pytest.mark.parametrize("kind", WRITES)


@every_write
@pytest.mark.parametrize("survivor", [False, True], ids=["restart", "other worker"])
def test_a_kill_at_any_step_leaves_old_or_new(hooked, shm_path, kind, survivor):
    outcomes = hooked(sweeps.kill_each_step, shm_path, kind, survivor)
    assert (outcomes[0], outcomes[-1]) == ("old", "new")
    assert outcomes == sorted(outcomes, reverse=True), "there is one moment of commit"


@pytest.mark.parametrize(
    "kind",
    WRITES if THOROUGH else ["first load", "reload", "scatter", "archive", "delete a prefix"],
)
def test_a_kill_at_any_step_of_recovery_changes_nothing(hooked, shm_path, kind):
    every = 4 if kind == "archive" and not THOROUGH else 1
    assert hooked(sweeps.kill_each_step_of_recovery, shm_path, kind, every)


@every_write
@pytest.mark.parametrize("error", ["ENOSPC", "EIO"])
@pytest.mark.parametrize("lasting", [False, True], ids=["once", "lasting"])
def test_a_failed_call_at_any_step_leaves_old_or_new(hooked, shm_path, kind, error, lasting):
    outcomes = hooked(sweeps.fail_each_step, shm_path, kind, getattr(errno, error), lasting)
    assert outcomes[-1] == "new"
    assert len(outcomes) > 3


@every_write
def test_a_power_cut_at_any_step_keeps_what_was_acknowledged(hooked, shm_path, kind):
    outcomes = hooked(sweeps.cut_power_at_each_step, shm_path, kind)
    assert "old" in outcomes["before"]
    assert outcomes["after"] == {"new"}


@pytest.mark.parametrize("kind", WRITES if THOROUGH else ["reload", "scatter", "delete"])
def test_a_power_cut_during_recovery_keeps_what_was_then_read(hooked, shm_path, kind):
    outcomes = hooked(sweeps.cut_power_during_each_recovery, shm_path, kind)
    assert (outcomes[0], outcomes[-1]) == ("old", "new")
