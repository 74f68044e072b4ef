"""The Log Swiftlet, which can make the process write each log record as one line of JSON."""

import datetime
import json
import logging
from typing import Any

import attrs

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Kernel, Swiftlet
from parleymq.swiftlets.kernel.settings import setting


@attrs.frozen(kw_only=True)
class LogSettings:
    format: str = setting("text", "text, or json for one object a line.", pattern="text|json")


class JsonFormatter(logging.Formatter):
    def __init__(self, router: str) -> None:
        super().__init__()
        self._router = router

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        fields = {
            "time": at.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "router": self._router,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


class LogSwiftlet(Swiftlet[LogSettings]):
    name = "log"
    settings_class = LogSettings

    def __init__(self, kernel: Kernel, settings: LogSettings) -> None:
        super().__init__(kernel, settings)
        # This is not left to `start`, so that the format applies before any Swiftlet starts.
        if settings.format == "json":
            for handler in logging.getLogger().handlers:
                handler.setFormatter(JsonFormatter(kernel.settings.name))


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [LogSwiftlet]
