"""The stacks of the naming protocol, which travels in messages. One complete table each."""
