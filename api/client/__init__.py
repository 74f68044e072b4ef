"""The native client. `core` holds its logic; `blocking` and `parleymq.aio` only drive it."""
