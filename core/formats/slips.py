"""Naming what was sent in place of the expected file."""

import re

from core.errors import BadFile, quoted

SNIFF_BYTES = 256
MANGLED = "if curl -d sent it, that dropped bytes: use curl -T FILE or --data-binary @FILE"
PYTORCH = "a PyTorch checkpoint, which is never unpickled; save it with safetensors or np.save"

_SLIPS = {
    rb"\Z": "empty; send the file as the body, as curl -T FILE does",
    rb"(\xef\xbb\xbf)?version https://git-lfs": "a Git LFS pointer; run git lfs pull",
    rb"PK.*data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF": PYTORCH,
    rb"PK(\x03\x04|\x05\x06)": "an .npz or another ZIP archive; send archives to POST /v1/load",
    rb"\x93NUMPY": "a single .npy file; send it to PUT /v1/tensors/{name}/data",
    rb".{4}\0{4}\{": "a .safetensors file; send archives to POST /v1/load",
    rb"\x80[\x02-\x05]": "a pickle, which is never unpickled; save the array with np.save",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"\x89HDF": "an HDF5 file; save the dataset with np.save",
    rb"\x89PNG|\xff\xd8\xff": "a picture; decode it, and save its pixels with np.save",
    rb".{0,6}N\0?U\0?M\0?P\0?Y": "a .npy file that was handled as text; send its bytes unchanged",
    rb"[ -~]*\.(npy|npz|safetensors)\Z": "a file's name, not its contents; use curl -T FILE",
    rb"\s*[\[{]": "JSON; save the array with np.save",
}


def wrong_format(start: bytes, expected: str) -> BadFile:
    for pattern, slip in _SLIPS.items():
        if re.match(pattern, start, re.DOTALL):
            return BadFile(f"expected {expected}, but the body is {slip}")
    return BadFile(
        f"expected {expected}, but the body starts with {quoted(start[:16])}; save arrays with "
        "np.save, or send raw bytes to PUT …/buffer"
    )
