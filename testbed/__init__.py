"""What tests and benchmarks share: real routers, outside programs and frame-level clients."""
