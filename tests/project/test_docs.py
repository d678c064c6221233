"""What the README and the manual show is what happens."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import ROOT, clean_environment

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(*command, **variables):
    env = clean_environment(**variables)
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_python(source):
    """Each print has what it prints as its comment."""
    expected = re.findall(r"^print\(.*  # (.*)", source, re.MULTILINE)
    assert run(sys.executable, "-c", source).splitlines() == expected != []


def test_the_readme_from_top_to_bottom(start_server):
    server = start_server()
    steps = re.findall(r"\$ (.*)\n(.*)\n", blocks("README.md", "console")[0])
    assert len(steps) == 3
    for command, shown in steps:
        answer = run("sh", "-c", command.replace(":8000", f":{server.port}"))
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), answer)
    check_python(blocks("README.md", "python")[1].replace(":8000", f":{server.port}"))
    assert "model/" in run("sh", "-ec", blocks("README.md", "sh")[1], TENSORSIDE_URL=server.url)


def test_the_readmes_comparison_is_from_the_guide():
    """tests/examples runs the guide, where torch is installed."""
    guide = (ROOT / "docs/finding-divergence.md").read_text()
    assert blocks("README.md", "python")[0] in guide
    assert set(blocks("README.md", "text")[0].splitlines()) <= set(guide.splitlines())


def test_the_guide_to_features(start_server):
    """Its Python holds its own assertions."""
    port = f":{start_server().port}"
    run(sys.executable, "-c", "".join(blocks("docs/features.md", "python")).replace(":8000", port))
    printed = run("sh", "-ec", blocks("docs/features.md", "sh")[0].replace(":8000", port))
    assert re.findall(r'"shape":(\[.*?])', printed) == ["[3,64]", "[1,256]", "[80]"]


def test_core_works_with_no_web_framework():
    barred = "import sys; sys.modules.update(app=None, fastapi=None, pydantic=None)\n"
    check_python(barred + blocks("docs/core.md", "python")[0] + "import core.operations.archives\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_guide_to_loading(start_server, tmp_path):
    server = start_server()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = "".join(blocks("docs/loading.md", "sh")).replace(":8000", f":{server.port}")
    run("sh", "-ec", f"cd {tmp_path}\n" + script.replace("curl", "curl -f"))
    restored = server.http.get("/v1/tensors?prefix=model/").json()["tensors"]
    assert [tensor["version"] for tensor in restored] == [2, 2]
