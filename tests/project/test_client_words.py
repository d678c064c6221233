"""The client cannot import the service, and must still know all that it says."""

from app.http.problems import STATUSES
from core import hints as service_hints
from core.dtypes import DTYPES, NAMES, SMALL_FLOATS
from tensorside_client import dtypes, errors, hints
from tensorside_client.archives.safetensors import KINDS


def test_every_code_has_a_class():
    codes = {kind.code for kind in errors.TensorsideError.__subclasses__()}
    assert set(STATUSES) - codes == {"internal", "method_not_allowed"}


def test_every_operation_in_a_hint_has_words():
    assert hints.OPERATIONS.keys() == service_hints.OPERATIONS.keys()


def test_every_dtype_is_known():
    assert KINDS.keys() == DTYPES.keys()
    assert {NAMES[dtype]: dtype.itemsize for dtype in SMALL_FLOATS} == dtypes.SMALL_FLOATS
