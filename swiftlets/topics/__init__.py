"""Topics: a subscription is a queue that is bound to `amq.topic`."""
