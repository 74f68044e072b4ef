"""HA on Kubernetes: the election in a Lease object, and the label on the active pod."""
