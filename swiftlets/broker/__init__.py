"""The one door to the queues, for every protocol and tool: rights, publishing and consuming."""
