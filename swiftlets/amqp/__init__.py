"""Serves AMQP 0-9-1 and AMQP 1.0, and holds their settings."""
