"""Internal: messages, matching and message room over that stream. UCX calls this layer UCP."""
