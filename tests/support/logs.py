import logging

import pytest

from parleymq.swiftlets.kernel.logs import RateLimit


@pytest.fixture(autouse=True)
def fresh_log_limits():
    """A log's rate limit belongs to the process, so earlier tests could have used it up."""
    for log in list(logging.root.manager.loggerDict.values()):
        filters = getattr(log, "filters", [])
        filters[:] = [RateLimit() if isinstance(found, RateLimit) else found for found in filters]
