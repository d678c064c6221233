"""One kind of write, cut at its first step, then at its second, and so on to its end."""

import errno
import gc
import itertools
import logging
import os
import shutil
import sqlite3
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from core.errors import NoSpace
from core.storage import Store, disk
from core.storage.writes.recovery import Recovery
from core.storage.writes.transaction import Unfinished
from tests.promises.io_hook import HALF_COPIED, Child, before_each_step, dying_at
from tests.promises.power_cut import Disk, restore
from tests.promises.writes import (
    WRITES,
    assert_nothing_leaked,
    held_files,
    outcome,
    populate,
)

kept_open = []  # a child must end as a killed process does, with SQLite's log not folded in


def prepare_process():
    gc.disable()  # a file that only the collector would close has leaked
    logging.getLogger("tensorside").setLevel(logging.ERROR)


def kill_each_step(root, kind, survivor):
    """With `survivor` another worker, which has the tensors mapped, goes on without a restart."""
    outcomes, template = [], _template(root)
    for step in itertools.count():
        with _copy_of(template, f"killed at step {step}") as path, ExitStack() as stack:
            child = Child(_writer(path, kind, step))
            if survivor:
                assert outcome(store := stack.enter_context(Store(path)), kind) == "old"
            killed = child.is_killed()
            if not survivor:
                store = stack.enter_context(Store(path))
            outcomes.append(_settled_outcome(store, kind))
            if survivor:  # nothing that the dead worker left in SQLite's log comes to life later
                with _copy_of(path, "after a second crash") as later, Store(later) as restarted:
                    assert outcome(restarted, kind) == outcomes[-1]
        if not killed:
            return outcomes


def kill_each_step_of_recovery(root, kind, every):
    """After a kill at every so many steps of the write. Gives how many recoveries were killed."""
    kills, template = 0, _template(root)
    for step in itertools.count(0, every):
        with _copy_of(template, f"killed at step {step}") as crashed:
            if not Child(_writer(crashed, kind, step)).is_killed():
                return kills
            outcomes = set()
            for again in itertools.count():
                with _copy_of(crashed, f"its recovery killed at step {again}") as path:
                    killed = Child(_recoverer(path, again)).is_killed()
                    with Store(path) as store:
                        outcomes.add(_settled_outcome(store, kind))
                if not killed:
                    break
                kills += 1
            assert len(outcomes) == 1, "recovery changed its mind"


def fail_each_step(root, kind, error_number, lasting):
    """With `lasting`, every later call fails too, until the request has been answered."""
    outcomes, template = [], _template(root)
    for step in itertools.count():
        with _copy_of(template, f"step {step} failed") as path, Store(path) as store:
            calls = []

            def hook(call, fd, step=step, calls=calls):
                if call != HALF_COPIED:
                    calls.append(call)
                    return error_number * (len(calls) > step if lasting else len(calls) == step + 1)

            with before_each_step(hook):
                allowed = _allowed_outcomes(store, kind)
            outcomes.append(_settled_outcome(store, kind))
            assert outcomes[-1] in allowed, f"{calls[step]} failed, and it is {outcomes[-1]}"
            with _copy_of(path, "after a crash") as later, Store(later) as restarted:
                assert outcome(restarted, kind) in allowed, "a refused write came to life"
            if outcomes[-1] == "old":
                WRITES[kind].run(store)
                assert _settled_outcome(store, kind) == "new"
        if len(calls) <= step:
            return outcomes


def cut_power_at_each_step(root, kind, stopped_at=None):
    """Gives the outcomes of the cuts before the result was seen, and of those after it.

    With `stopped_at`, the write gets no further than that step, and recovery is cut instead.
    """
    path, images, steps = root / "live", {}, itertools.count()
    model, phase = Disk(path), "setting up"

    def cut():
        images.update(dict.fromkeys(model.images(), phase))

    def hook(call, fd):
        if phase == "stopping" and stopped_at is not None and next(steps) >= stopped_at:
            return errno.EIO
        if phase in ("before", "after") and call in ("fsync", "fdatasync", HALF_COPIED):
            cut()
        if call.endswith("sync"):
            model.sync(fd)

    as_on_a_disk = mock.patch.object(disk, "is_in_memory", lambda path: False)
    with as_on_a_disk, before_each_step(hook), Store(path) as store:
        populate(store)  # so the journal is a used one, whose earlier writes may come back
        phase = "before" if stopped_at is None else "stopping"
        allowed = _allowed_outcomes(store, kind)
        if stopped_at is not None:
            phase = "before"
            store.tidy(0)
        seen, phase = outcome(store, kind), "after"
        cut()
        store.tidy(0)
        cut()
        phase = "closing"
        assert seen in allowed
    outcomes = {"before": set(), "after": set()}
    for number, (image, when) in enumerate(images.items()):
        with removed_after(root / "image", f"image {number}") as restored:
            restore(image, restored)
            with Store(restored) as store:
                outcomes[when].add(_settled_outcome(store, kind))
    assert outcomes["after"] == {seen}, f"what was {seen} became {outcomes['after']}"
    return outcomes


def cut_power_during_each_recovery(root, kind):
    """Gives the outcome for each step at which the write stopped."""
    steps, finals = [], []
    with Store(root / "counted") as store:
        populate(store)
        with before_each_step(lambda call, fd: steps.append(call)):
            WRITES[kind].run(store)
    for step in range(len(steps)):
        finals += cut_power_at_each_step(root / str(step), kind, step)["after"]
    return finals


def _writer(path, kind, step):
    def work():
        store = Store(path)
        with dying_at(step):
            WRITES[kind].run(store)
        kept_open.append(store)

    return work


def _recoverer(path, step):
    recover = Recovery.recover

    def dying_recover(*arguments):
        with dying_at(step):
            return recover(*arguments)

    def work():
        with mock.patch.object(Recovery, "recover", dying_recover):
            kept_open.append(Store(path))

    return work


def _allowed_outcomes(store, kind):
    """Runs the write. An answer means new, a refusal old; only `Unfinished` leaves it open."""
    try:
        WRITES[kind].run(store)
    except Unfinished:
        return {"old", "new"}
    except (NoSpace, OSError, sqlite3.Error):
        return {"old"}
    return {"new"}


def _settled_outcome(store, kind):
    files = os.listdir(store.folder.buffers)
    found = outcome(store, kind)
    assert_nothing_leaked(store)
    assert outcome(store, kind) == found, "the chores changed what had been read"
    for file in set(files) - set(os.listdir(store.folder.buffers)):
        assert not os.path.exists(f"/dev/shm/tensorside-{file}"), "a shared-memory name is left"
    return found


def _template(root):
    with Store(root / "template") as store:
        populate(store)
    return root / "template"


@contextmanager
def _copy_of(original, label):
    with removed_after(Path(f"{original}-copy"), label) as path:
        shutil.copytree(original, path, ignore=shutil.ignore_patterns("*-shm"))
        yield path


@contextmanager
def removed_after(path, label):
    try:
        yield path
        assert held_files("self", path) == [], "a closed store holds files"
    except BaseException as error:
        error.add_note(label)
        raise
    for buffer in path.glob("buffers/*"):
        Path(f"/dev/shm/tensorside-{buffer.name}").unlink(missing_ok=True)
    shutil.rmtree(path)
