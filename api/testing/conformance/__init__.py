"""The conformance kit: subclass `Conformance` in a test module, and name your plugin's modules."""

import pkgutil

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{m.name}" for m in pkgutil.iter_modules(__path__)))

from .suite import Conformance  # noqa: E402

__all__ = ["Conformance"]
