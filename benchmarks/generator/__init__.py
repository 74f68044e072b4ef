"""The load generator sends frames that were encoded beforehand, so the broker is what is timed."""
