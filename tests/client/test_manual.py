import re

import pytest

from tensorside_client import Client
from tests.support.server import ROOT


@pytest.mark.parametrize("page", ["docs/client.md", "client/README.md"])
def test_the_examples_run(page, server, name):
    """They hold their own assertions."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    code = code.replace("http://127.0.0.1:8000", server.url).replace("conv1", name)
    exec(compile(code, page, "exec"), {})
    assert Client(server.url)[name].layout == "NHWC"
