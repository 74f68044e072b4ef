"""Tests and benchmarks share these real routers, outside programs and frame-level clients."""
