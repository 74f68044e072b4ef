"""STOMP 1.0 to 1.2, with the destinations and headers of RabbitMQ."""
