# Cimported as `threading`, this keeps that module's call in C.
cdef extern from "pythread.h":
    unsigned long get_ident "PyThread_get_thread_ident"()
