"""The timed loops. Every stack runs these same ones, with one awaited call for each message.

Each module but `base` is a pattern that a work can name, and has the functions of `base.Pattern`.
"""
