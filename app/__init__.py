"""The HTTP service. It translates requests for `core`, and holds no tensor logic."""

import os

# Statistics use BLAS on small blocks, where its threads only cost memory and start-up time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

VERSION = "0.2.0"
