"""The ways to run a convolution, a product or a norm on a CPU. Exports ship this file."""

# `prims.passes.simplify` says what each means. An export labels a primitive with its variant's place here.
VARIANTS = ("tuned", "direct", "winograd", "builtin")
