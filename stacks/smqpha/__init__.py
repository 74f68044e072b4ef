"""SMQPHA, between the instances of an HA group. Each tunnel in it is a family of its own."""
