"""The load behind `parleymq perf`: pairs of a producer and a consumer, on any stack."""
