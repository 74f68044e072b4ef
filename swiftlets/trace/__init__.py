"""Live traces: chosen connections are recorded, inside any TLS, for `parleymq trace`."""
