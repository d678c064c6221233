"""The wheel has all that the service needs, away from the checkout."""

import subprocess
import sys
import zipfile

from tests.support.api import counting, load, ok, url
from tests.support.server import ROOT


def test_the_built_wheel_does_the_main_job(tmp_path, start_server):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        pages = [name.removeprefix("app") for name in wheel.namelist() if "/static/" in name]
    assert len(pages) == sum(path.is_file() for path in ROOT.glob("app/static/**/*"))

    http = start_server(cwd=tmp_path / "site").http
    load(http, "t", counting((1, 2, 3, 4)), layout="NHWC")
    assert http.get(url("t", "/at?h=1&w=2&c=3")).json() == {"value": 24.0, "version": 1}
    for path in ["/", "/docs", *pages]:
        ok(http.get(path))
