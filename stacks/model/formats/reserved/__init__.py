"""The reserved header, which keeps what a consumer's format cannot express."""
