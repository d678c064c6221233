"""The commands and their options."""

import os
from argparse import (
    REMAINDER,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable, Sequence
from typing import Any

from tensorside_client import __version__
from tensorside_client.cli import (
    catalog,
    comparison,
    exits,
    loading,
    operands,
    reading,
    statistics,
    watching,
)
from tensorside_client.client import DEFAULT_URL

_NAMES_AXES = "names the axes of a tensor that has no layout"
_FORMATS = ["npy", "raw", "json"]


def parse(argv: Sequence[str]) -> Namespace:
    """Only the chosen command's parser is built, and its options may stand anywhere."""
    listing = "\n".join(f"  {name:9}{add.__doc__}" for name, add in _COMMANDS.items())
    top = _parser("tensorctl", f"Work with a tensorside service.\n\ncommands:\n{listing}")
    top.add_argument("--version", action="version", version=f"tensorctl {__version__}")
    top.add_argument("command", choices=_COMMANDS, metavar="COMMAND")
    rest = top.add_argument("rest", nargs=REMAINDER, metavar="...", help="see COMMAND --help")
    rest.required = False
    found = top.parse_args(argv)
    add_arguments = _COMMANDS[found.command]
    parser = _parser(f"tensorctl {found.command}", add_arguments.__doc__)
    add_arguments(parser)
    words = list(argv[len(argv) - len(found.rest) :])
    if argv[-len(words) - 1] == "--":  # argparse has taken it for its own
        words.insert(0, "--")
    read = parser.parse_args if "--" in words else parser.parse_intermixed_args
    read(words, found)
    pairs = getattr(found, "select", None) or []
    found.selection = dict(pairs)
    if len(found.selection) < len(pairs):
        parser.error("an axis is selected twice")
    return found


def _parser(name: str, description: str | None) -> ArgumentParser:
    parser = ArgumentParser(
        prog=name,
        description=description,
        epilog=exits.HELP,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument_group("for every command").add_argument
    add(
        "--url",
        default=os.environ.get("TENSORSIDE_URL") or DEFAULT_URL,
        help=f"http://HOST:PORT or unix:///PATH; default: $TENSORSIDE_URL, or {DEFAULT_URL}",
    )
    add(
        "--token",
        default=os.environ.get("TENSORSIDE_TOKEN"),
        help="default: $TENSORSIDE_TOKEN, which other users cannot see in `ps`",
    )
    add("--timeout", type=_seconds, default=300, metavar="S", help="of silence; default: 300")
    add("--json", action="store_true", help="print JSON, for scripts")
    return parser


def _ls(parser: ArgumentParser) -> None:
    """list tensors"""
    parser.set_defaults(run=catalog.ls)
    parser.add_argument("prefix", nargs="?", default="", metavar="PREFIX")
    parser.add_argument("--order", choices=["loaded"], help="default: by name")


def _info(parser: ArgumentParser) -> None:
    """describe a tensor and its buffer"""
    parser.set_defaults(run=catalog.info)
    parser.add_argument("name", metavar="NAME")


def _status(parser: ArgumentParser) -> None:
    """show the release, tensors by state, space, and how the source stands"""
    parser.set_defaults(run=catalog.status)


def _load(parser: ArgumentParser) -> None:
    """load .npy files, raw dumps, archives, folders and Hugging Face checkpoints"""
    parser.set_defaults(run=loading.load)
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="each loads all or none; - is standard input")
    add("--name", help="for a file of one tensor; default: the file's name, less its ending")
    add("--prefix", default="", help="goes before every name")
    add("--layout", help="the order of the file's axes, such as NCHW")
    _add_file_description(parser)
    add("--rounding", choices=["away", "even"], help="of ties, with --scale; default: away")
    add("--cast", action="store_true", help="convert to the tensor's dtype")
    add("--quantize", action="store_true", help="quantize floats into a quantized tensor")
    add("--replace", action="store_true", help="register the name anew if the file does not fit")
    add("--prune", action="store_true", help="the prefix comes to hold these tensors alone")
    add("--ttl", type=float, metavar="S", help="delete them after this many seconds")
    add("--if-version", type=int, metavar="V", help="write only on top of this version")
    add("--if-id", type=int, metavar="N", help="write only if the name still has this id")
    add("--source", action="store_true", help="the paths lie under the service's --source")
    _add_select(parser)


def _get(parser: ArgumentParser) -> None:
    """download a tensor, a part of one, or a whole run"""
    parser.set_defaults(run=reading.get)
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME")
    _add_read(parser, "c=5 h=10:20, or index=0,::-1,...", "the order of the file's axes")
    add("--prefix", help="all whose names start with this, at one moment, as a .safetensors")
    add("-o", "--output", metavar="FILE", help="- is standard output; default: NAME.npy, if new")
    add("--format", choices=_FORMATS, help="default: as FILE ends; else npy, or json with --json")


def _at(parser: ArgumentParser) -> None:
    """print one element, exactly"""
    parser.set_defaults(run=reading.at)
    parser.add_argument("name", metavar="NAME")
    _add_read(parser, "n=0 h=3 w=4 c=5, or index=0,3,4,5 in the tensor's own order", _NAMES_AXES)


def _stats(parser: ArgumentParser) -> None:
    """print one line of statistics for each tensor"""
    parser.set_defaults(run=statistics.stats)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: all, in the order of their loading")
    add("--prefix", help="all whose names start with this")
    add("--by", metavar="AXIS", help="add a line for each position on this axis, such as c")
    add("--sort", choices=statistics.SORT_KEYS, help="the lines of --by, or else the tensors")
    add("--limit", type=_count, metavar="K", help="keep only the first K of those")
    add("--nonfinite", action="store_true", help="only those with NaN or inf; if any, exit with 1")
    add("--top", type=int, metavar="K", help="add the K largest values")
    add("--bins", type=int, default=10, metavar="K", help="of the histogram; default: 10")
    _add_view(parser, _NAMES_AXES)
    _add_select(parser)


def _compare(parser: ArgumentParser) -> None:
    """compare two tensors, a tensor and a file, two prefixes, or two files or folders"""
    parser.set_defaults(run=comparison.compare)
    add = parser.add_argument
    add("actual", metavar="A", help="a tensor, a prefix, a file or a folder")
    add("expected", metavar="B", help="the expected side")
    add("--rtol", type=float, help="as in np.isclose; default: 1e-5, or 0 for integers")
    add("--atol", type=float, help="as in np.isclose; default: 1e-8 at most, or 0 for integers")
    add("--min-snr", type=float, metavar="DB", help="in place of those: close means this SNR")
    add("--match", choices=["names", "values"], help="how layers pair; default: names")
    add("--map", metavar="FILE", help='pair just these: JSON {"a": "b"}, or two names a line')
    add("--common", action="store_true", help="a name that only one run has is no difference")
    add("--by", metavar="AXIS", help="for one pair, add a line for each position on this axis")
    add("--layout", help=f"the order of the file's axes; it also {_NAMES_AXES}")
    _add_file_description(parser)
    add("--as", dest="kind", choices=operands.KINDS, help="default: whichever exist")
    _add_select(parser)


def _watch(parser: ArgumentParser) -> None:
    """print a line for each write and delete, as it happens"""
    parser.set_defaults(run=watching.watch)
    add = parser.add_argument
    add("prefix", nargs="?", default="", metavar="PREFIX", help="default: every tensor")
    add("--new", action="store_true", help="leave out the versions that are there already")
    add("--stats", action="store_true", help="add the range, mean, std and non-finite count")
    add("--count", type=_count, metavar="N", help="stop after N lines")


def _rm(parser: ArgumentParser) -> None:
    """delete tensors"""
    parser.set_defaults(run=catalog.rm)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--prefix", help="all whose names start with this")
    parser.add_argument("-f", "--force", action="store_true", help="finding none is no error")


def _add_read(parser: ArgumentParser, example: str, layout_help: str) -> None:
    parser.add_argument("select", nargs="*", type=_pair, metavar="AXIS=…", help=example)
    _add_view(parser, layout_help)


def _add_view(parser: ArgumentParser, layout_help: str) -> None:
    parser.add_argument("--layout", help=layout_help)
    parser.add_argument("--dequantize", action="store_true", help="take the real values")


def _add_file_description(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--dtype", help="of a raw file; or the small float whose bits a .npy holds, as bfloat16")
    add("--shape", type=_shape, help="of a raw file, as 1,224,224,3; default: the tensor's")
    add("--format", choices=_FORMATS, help="default: as the name ends; with --shape, raw")
    add("--scale", type=float, help="the quantization of the file's integers, or of a new name")
    add("--zero-point", type=int, metavar="Z", help="with --scale; default: 0")


def _add_select(parser: ArgumentParser) -> None:
    text = "only this part: -s c=5 -s h=10:20, or -s index=0,::-1,..."
    parser.add_argument("-s", "--select", action="append", type=_pair, metavar="AXIS=…", help=text)


def _pair(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not (key == "index" or (len(key) == 1 and key.isascii() and key.isalpha())):
        raise ArgumentTypeError(
            f"expected an axis as h=3 or h=10:20, or index=0,3,4,5; got {text!r}"
        )
    return key, value


def _shape(text: str) -> list[int]:
    """Also as `ls` or Python prints it."""
    lengths = text.strip("()[] ").replace("x", ",").replace("×", ",").removesuffix(",").split(",")
    if lengths != [""] and not all(length.strip().isdecimal() for length in lengths):
        raise ArgumentTypeError(f"expected lengths such as 1,224,224,3; got {text!r}")
    return [int(length) for length in lengths if length]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number above 0; got {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) < 1e6:
        raise ArgumentTypeError(f"expected seconds above 0 and below a million; got {text!r}")
    return seconds


_COMMANDS: dict[str, Callable[[ArgumentParser], None]] = {
    add.__name__.removeprefix("_"): add
    for add in (_ls, _info, _load, _get, _at, _stats, _compare, _watch, _rm, _status)
}
