"""What the service answers, as Python values that print well."""

from tensorside_client.results.comparisons import Comparison, RunComparison
from tensorside_client.results.descriptors import Descriptor, Quantization
from tensorside_client.results.image import Image
from tensorside_client.results.records import Number, Record, number, spelled
from tensorside_client.results.statistics import RunStatistics, Statistics

__all__ = [
    "Comparison",
    "Descriptor",
    "Image",
    "Number",
    "Quantization",
    "Record",
    "RunComparison",
    "RunStatistics",
    "Statistics",
    "number",
    "spelled",
]
