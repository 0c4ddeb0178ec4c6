"""Internal: one worker's connections, with no socket, clock or event loop."""
