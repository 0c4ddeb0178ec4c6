"""What looks at an engine and changes nothing: statistics, inspection and traces."""
