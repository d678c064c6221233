"""The ONNX Runtime example in a process of its own, and small models for it."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import numpy as np
import onnx
import onnxruntime

from tests.support.server import ROOT, clean_environment, wait_until

EXAMPLE = ROOT / "examples/onnx_runtime"


class OnnxServer:
    """Listens on a free port. Entering it raises RuntimeError, with the log, if it cannot start."""

    def __init__(self, model, *options, env=None, prefix=()):
        self._command = [*prefix, sys.executable, EXAMPLE / "server.py", model, *options]
        self._command += ["--port=0"]
        self._env = clean_environment(**(env or {}))

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen(
            self._command, env=self._env, stdout=self._log, stderr=self._log
        )
        try:
            wait_until(lambda: self._port() or self.process.poll() is not None, 60)
            if not self._port():
                raise RuntimeError(self.log)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def run(self, token=None, path="/run", **headers):
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        address = f"http://127.0.0.1:{self._port()}{path}"
        return httpx.post(address, headers=headers, timeout=60, trust_env=False)

    def _port(self):
        found = re.search(r"listening on \S+:(\d+)\n", self.log)
        return found and found[1]


def save_model(folder, graph, **weights):
    """`graph` is in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def small_model(folder, batch=1):
    graph = f"""
        small (float[{batch},3,8,10] image)
        => (float[{batch},4,6,8] features, float[{batch},4] scores)
        {{
            convolved = Conv(image, kernel)
            features = Relu(convolved)
            scores = ReduceMean <axes = [2, 3], keepdims = 0> (features)
        }}"""
    kernel = np.random.default_rng(0).standard_normal((4, 3, 3, 3), np.float32)
    return save_model(folder, graph, kernel=kernel)


def expected_outputs(model, image):
    """From a plain run, on ordinary arrays."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {"image": image}), strict=True))
