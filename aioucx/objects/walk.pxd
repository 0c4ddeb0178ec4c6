cpdef walk(value, visit)
