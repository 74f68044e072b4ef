"""The load generator of `parleymq perf`: pairs of a producer and a consumer, on any stack."""
