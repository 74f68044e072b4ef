"""RabbitMQ's management HTTP API, as a translation to and from the management tree."""
