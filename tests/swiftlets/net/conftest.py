from tests.support.logs import fresh_log_limits  # noqa: F401
