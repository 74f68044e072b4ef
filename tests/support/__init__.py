"""What tests share: real routers, outside programs and waiting."""
