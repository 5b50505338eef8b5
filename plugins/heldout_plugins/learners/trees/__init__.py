"""The tree kernels shared by `tree` and `forest`. Importing these modules imports numba.

Indices are unsigned so that numba does not test them for being negative. numba's cache detects
changes only in the file of the kernel that it compiled: after editing a function that is inlined
into another file's kernel, delete `__pycache__`.
"""
