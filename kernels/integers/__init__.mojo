"""Products and rounding of 8-bit integers for CPUs. `porttui/prims/integers.py` says what each one means.

The geometry of a convolution, and what it needs, are links to `kernels/dense`.
"""
