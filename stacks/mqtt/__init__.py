"""The MQTT family: 3.1, 3.1.1 and 5.0. Sections and statements are cited as in MQTT 5.0."""
