"""The settings of the stream protocol, and what its connections share."""
