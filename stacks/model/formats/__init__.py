"""How a message is stored in each format, and converted between them."""
