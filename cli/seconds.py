"""An option that is a number of seconds."""

import math
from typing import Any

import click


class Seconds(click.FloatRange):
    """A range of seconds that refuses `nan`, which click lets through any range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if math.isnan(seconds):
            self.fail(f"{value!r} is not a number of seconds.", param, ctx)
        return seconds
