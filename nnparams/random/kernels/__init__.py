"""The samplers and their loops, in the subset of Python that numba compiles.

Only a miss in the disk cache imports this package, and with it numba.
"""
