"""`aioucx incast`: many sender processes into one receiver, under each kind of flow control."""
