"""What a queue's arguments and policy mean."""
