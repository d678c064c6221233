"""docs/finding-divergence.md, from top to bottom. It fetches two models from Hugging Face."""

import re
import shlex

import pytest

from tensorside_client.cli.main import main
from tests.support.server import ROOT

for module in ("torch", "timm", "transformers", "onnxscript", "skimage"):
    pytest.importorskip(module, reason=f"{module} is not installed; .ci/torch runs these tests")

PAGE = (ROOT / "docs/finding-divergence.md").read_text()

# Figures vary with the processor, and so may the largest of many small drops. Verdicts do not.
FIGURES = re.compile(r"(?<!\S)(\([^)]*,[^)]*\)|[-<]?\d[\d.,]*(e[-+]\d+)?%?|[▁-█]+)(?!\S)")


def without_figures(line):
    return FIGURES.sub("#", line.removesuffix("<-- largest drop")).split()


def assert_shows(shown, printed):
    """A line of `...` stands for any number of lines."""
    pattern = "".join(
        r"(.*\n)*" if line == "..." else re.escape(" ".join(without_figures(line)) + "\n")
        for line in shown.splitlines()
    )
    found = "".join(" ".join(without_figures(line)) + "\n" for line in printed.splitlines())
    assert re.fullmatch(pattern, found), printed


@pytest.mark.filterwarnings("ignore")
def test_the_guide(start_server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TENSORSIDE_URL", start_server().url)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(tmp_path)
    variables, statuses = {}, []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            exec(block, variables)
        elif language == "text":
            assert_shows(block, capsys.readouterr().out)
        elif language == "console":
            command, shown = block.split("\n", 1)
            statuses.append(main(shlex.split(command.removeprefix("$ tensorctl"))))
            assert_shows(shown, capsys.readouterr().out)
    assert statuses == [0, 1]
