"""The native client. Its operations are written once; `blocking` and `parleymq.aio` run them."""
