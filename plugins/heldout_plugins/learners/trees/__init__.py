"""The tree kernels shared by `tree` and `forest`. Importing these modules imports numba.

Indices are unsigned so that numba does not test them for being negative. The kernels leave
numpy's reductions, `diff` and `concatenate` to their callers: each takes seconds to compile.
"""
