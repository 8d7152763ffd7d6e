"""Compiling kernels with numba, and loading their machine code. All use of numba and llvmlite is in this package.

Importing numba and reading its own cache takes most of a second, longer than most mining. So numba runs only in a
separate process (compiler.py), and this process links the object code that it writes (loader.py). In return, a kernel
cannot allocate, raise or use a negative index: its caller passes in every array, and it returns one integer.
"""
