"""The rules that users meet: dialing, listening, closing and shutting down.

Each is a state machine that takes commands and the time. The two APIs only wait for them.
"""
