"""Layers that run programs written for other libraries, on aioucx's public API alone."""
