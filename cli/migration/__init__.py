"""Moves the queues of a RabbitMQ into a router, while both run."""
