"""AMQP 0-9-1, with the extensions and the choices that clients know from RabbitMQ."""
