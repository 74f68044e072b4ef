from tests.support.mqtt import dial  # noqa: F401
