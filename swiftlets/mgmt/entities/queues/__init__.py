"""Virtual hosts and all that they hold."""
