"""The log's two formats: text for people, and one JSON object a line for collectors."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

_ACCESS_ARGUMENTS = ("client", "method", "target", "http_version", "status", "duration_seconds")
_ACCESS_EXTRAS = ("operation", "received_bytes", "sent_bytes")


class JSONFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.name == "tensorside.access":
            fields |= zip(_ACCESS_ARGUMENTS, record.args or (), strict=True)
            fields |= {name: getattr(record, name) for name in _ACCESS_EXTRAS}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def log_config(log_format: str) -> dict[str, Any]:
    """The banner and the access log go to stdout, and everything else to stderr."""
    formatters: dict[str, Any] = {
        "bare": {"format": "%(message)s"},
        "timed": {"format": "%(asctime)s %(levelname)s %(message)s"},
    }
    if log_format == "json":
        formatters = {name: {"()": "app.server.logs.JSONFormatter"} for name in formatters}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": formatters,
        "handlers": {
            "banner": _handler("bare", "stdout"),
            "access": _handler("timed", "stdout"),
            "default": _handler("timed", "stderr"),
        },
        "root": {"handlers": ["default"], "level": "WARNING"},
        "loggers": {
            "tensorside": {"level": "INFO"},
            "tensorside.banner": {"handlers": ["banner"], "propagate": False},
            "tensorside.access": {"handlers": ["access"], "propagate": False},
        },
    }


def _handler(formatter: str, stream: str) -> dict[str, str]:
    return {
        "class": "logging.StreamHandler",
        "formatter": formatter,
        "stream": f"ext://sys.{stream}",
    }
