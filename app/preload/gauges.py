"""The source's part of /metrics. No label holds a path: the status names the objects."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from app.preload.outcome import Outcome

if TYPE_CHECKING:
    from prometheus_client import Metric


def source_gauges(outcome: Outcome) -> Iterator[Metric]:
    from prometheus_client.core import GaugeMetricFamily as Gauge

    is_up = outcome.listed is not None and outcome.error is None
    yield Gauge("tensorside_source_up", "Whether the last listing succeeded.", int(is_up))
    yield Gauge(
        "tensorside_source_listed_timestamp_seconds", "When one last did.", outcome.listed or 0
    )
    yield Gauge("tensorside_source_objects", "Objects that are served.", outcome.served_count)
    yield Gauge(
        "tensorside_source_failed_objects", "Objects that do not load.", len(outcome.failed)
    )
    yield Gauge(
        "tensorside_source_overridden_tensors",
        "Tensors that others wrote last.",
        outcome.overridden_count,
    )
