"""What MQTT keeps in a router: sessions, subscriptions, wills and retained messages."""
