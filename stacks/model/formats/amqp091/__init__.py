"""The format of AMQP 0-9-1 messages."""
