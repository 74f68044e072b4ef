"""The routing core: virtual hosts of exchanges, bindings and queues."""
