"""Naming what was sent in place of the expected file."""

import re

from core.errors import BadFile, EmptyFile, FileNameOnly, quoted
from core.hints import term

SNIFF_BYTES = 256
PYTORCH = "a PyTorch checkpoint, which is never unpickled; save it with safetensors or np.save"

_FILE_NAME = re.compile(rb"[ -~]*\.(npy|npz|safetensors)")
_ARCHIVE = "send archives to {load_archive}"
_SIGNATURES = {  # what the file is, and the hint for it
    rb"(\xef\xbb\xbf)?version https://git-lfs": ("a Git LFS pointer; run git lfs pull", None),
    rb"PK.*data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF": (PYTORCH, None),
    rb"PK(\x03\x04|\x05\x06)": ("an .npz or another ZIP archive", _ARCHIVE),
    rb"\x93NUMPY": ("a single .npy file", "send it to {load}"),
    rb".{4}\0{4}\{": ("a .safetensors file", _ARCHIVE),
    rb"\x80[\x02-\x05]": ("a pickle, which is never unpickled", "save the array with np.save"),
    rb"\x1f\x8b": ("compressed with gzip", "unpack it first"),
    rb"7z\xbc\xaf|Rar!|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh.1AY": (
        "packed with another tool than ZIP",
        "unpack it first",
    ),
    rb"GGUF": ("a GGUF file", "load the model's .safetensors files"),
    rb"(?i)\s*<(!doctype|html|\?xml)": ("a web page or XML", "download the file itself"),
    rb"\x89HDF": ("an HDF5 file", "save the dataset with np.save"),
    rb"\x89PNG|\xff\xd8\xff": ("a picture", "decode it, and save its pixels with np.save"),
    rb".{0,6}N\0?U\0?M\0?P\0?Y": ("a .npy file that was handled as text", "send it unchanged"),
}
_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_NUMBERS_AS_TEXT = re.compile(rb"(\xef\xbb\xbf)?[\t\r\n -~]*\d[,;\s][\t\r\n -~]*")


def wrong_format(start: bytes, expected: str, *, takes_other_formats: bool = False) -> BadFile:
    but = f"expected {expected}, but what came"
    if not start:
        return EmptyFile(f"{but} is empty")
    if _FILE_NAME.fullmatch(start):
        return FileNameOnly(f"{but} is a file's name, not its contents")
    for pattern, (kind, hint) in _SIGNATURES.items():
        if re.match(pattern, start, re.DOTALL):
            return BadFile(f"{but} is {kind}", hint)
    kind, format = f"starts with {quoted(start[:16])}", "raw"
    if _JSON.match(start):
        kind, format = "is JSON", "json"
    elif _NUMBERS_AS_TEXT.fullmatch(start):  # as raw bytes, its digits could load as other values
        return BadFile(f"{but} is text", "read it with np.loadtxt, and save it with np.save")
    other_way = f", or add {term('format', format)}" if takes_other_formats else ""
    return BadFile(f"{but} {kind}", f"save arrays with np.save{other_way}")
