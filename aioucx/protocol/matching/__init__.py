"""Internal: where messages meet their receives."""
