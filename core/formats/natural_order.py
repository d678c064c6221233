"""The order for names that come with none: layer2 before layer10."""

import re

_NUMBER = re.compile("0*([0-9]+)")


def natural_key(name: str) -> str:
    """Each number gets its length in front. It is one string, as there may be 100,000 of them."""
    return _NUMBER.sub(lambda number: f"\1{chr(min(len(number[1]), 255))}{number[1]}", name)


def path_order(path: str) -> tuple[str, str]:
    """For files, whose suffixes do not count: conv1.npy comes before conv1.bn.npy."""
    return natural_key(path.rpartition(".")[0] or path), path
