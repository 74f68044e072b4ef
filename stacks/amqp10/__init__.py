"""AMQP 1.0, both ends. Comments cite the sections of the OASIS standard."""
