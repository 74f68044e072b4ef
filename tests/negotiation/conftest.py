from tests.support.plugins import install  # noqa: F401
