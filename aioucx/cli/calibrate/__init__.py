"""`aioucx calibrate`: the cost lines of a real path."""
