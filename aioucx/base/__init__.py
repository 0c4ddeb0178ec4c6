"""Internal: each public call, written once for both APIs, without its waiting.

A call that may wait is a generator of operations: `Steps`. An API runs it, and waits for each
operation in its own way. Between two of them the call has the worker to itself. If the waiting
ends in an exception, the operation is taken back, and the exception is thrown into the call.

The classes here and their subclasses are one family, and may use each other's underscore names.
"""
