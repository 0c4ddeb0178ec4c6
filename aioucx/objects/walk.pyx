"""The compiled twin of `walk.py`, which says what it does."""

from cpython.object cimport Py_TPFLAGS_HAVE_GC, Py_TYPE


cpdef walk(value, visit):
    cdef list pending = []
    _add(pending, value)
    while pending:
        item = pending.pop()
        if type(item) is list:
            for child in <list>item:
                _add(pending, child)
        elif type(item) is tuple:
            for child in <tuple>item:
                _add(pending, child)
        elif type(item) is dict:
            for key, child in (<dict>item).items():
                _add(pending, key)
                _add(pending, child)
        else:
            pending.append(visit(item))


cdef inline int _add(list pending, item) except -1:
    """Only a type that the collector knows can refer to other objects."""
    if Py_TYPE(item).tp_flags & Py_TPFLAGS_HAVE_GC:
        pending.append(item)
    return 0
