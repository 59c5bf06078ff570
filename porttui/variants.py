"""The ways to run a convolution, a product or a norm. Exports ship this file."""

# `prims.passes.simplify` says what each means. An export labels a primitive with its variant's place here.
VARIANTS = ("tuned", "direct", "winograd", "builtin", "tf32")
# Those that `tune` and port.toml choose from. `precision` chooses the other.
OP_VARIANTS = VARIANTS[:4]
