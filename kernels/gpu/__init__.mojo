"""Matrix products, convolutions, attention and what MAX computes inexactly or on the host, for GPUs.

Sizes are run-time values, so each kernel compiles once for all layers of all models.
`porttui/prims/passes/gpu.py` lays out their weights and geometry.
"""
