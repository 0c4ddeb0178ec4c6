"""`aioucx trace`: reads what `Config(trace=…)` wrote."""
