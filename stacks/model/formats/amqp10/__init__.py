"""The format of AMQP 1.0 messages, and its type system."""
