"""The Shovel Swiftlet: moves messages between queues here and on other brokers."""
