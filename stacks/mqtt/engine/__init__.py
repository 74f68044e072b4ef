"""The router's end of an MQTT connection, which runs every version from its table."""
