"""Write the two sample files in this folder, and the copy that the viewer offers."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def main() -> None:
    h, w, c = np.ogrid[:16, :16, :8]
    waves = np.sin((h * (c % 3) + w * (c // 3) + c) / 3)
    conv1 = (np.round(waves * 64) / 64).astype(np.float32)[None]  # NHWC, in exact 64ths
    conv1[0, 3, 4, 5] = 0.25
    np.save(HERE / "conv1.npy", conv1)
    np.save(HERE.parent / "app/static/common/conv1.npy", conv1)
    np.savez(HERE / "model.npz", weight=conv1[0, :4, :, 4], bias=conv1[0, :4, 0, 1])


if __name__ == "__main__":
    main()
