"""Serves the stacks that claim a foreign header, such as AMQP."""
