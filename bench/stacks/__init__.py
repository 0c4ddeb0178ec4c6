"""One adapter for each stack in the race. Each module has a class named `Stack`."""
