"""TLS 1.3 between the ordered stream and the frames, from the standard `ssl` module."""
