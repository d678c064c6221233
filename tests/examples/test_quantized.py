"""examples/quantized, on a small model."""

import subprocess
import sys

import numpy as np
from PIL import Image

from tests.examples.onnx_server import expected_outputs, small_model
from tests.support.api import fetch
from tests.support.server import ROOT, clean_environment


def test_both_runs_are_recorded_and_lie_close(start_server, tmp_path):
    server, model, photo = start_server(), small_model(tmp_path), tmp_path / "photo.png"
    pixels = np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
    Image.fromarray(pixels).save(photo)
    script = ROOT / "examples/quantized/record_layers.py"
    for options in ([], ["--per-channel"]):  # the second run replaces the first
        command = [sys.executable, script, model, photo, "--calibrate", photo, *options]
        subprocess.run([*command, "--url", server.url], env=clean_environment(), check=True)

    image = pixels.transpose(2, 0, 1)[None].astype(np.float32)
    for layer, expected in expected_outputs(model, image).items():
        np.testing.assert_array_equal(fetch(server.http, f"float/{layer}"), expected)
        real = fetch(server.http, f"int8/{layer}", dequantize=layer == "features")
        np.testing.assert_allclose(real, expected, atol=0.05 * np.abs(expected).max())
    assert fetch(server.http, "int8/features").dtype == np.uint8
