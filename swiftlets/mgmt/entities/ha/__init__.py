"""The HA group."""
