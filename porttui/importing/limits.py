"""Bounds on what an import will do, set above real use. docs/models.md lists them."""

# Nodes visited, counting those of inlined functions and subgraphs.
MAX_NODES = 2_000_000
# Subgraphs and functions inside one another.
MAX_NESTING = 32
# A node is folded only if its inputs, and its outputs, hold at most this many elements...
MAX_FOLD_ELEMENTS = 2**20
# ...and once folding has made this many bytes, only if they are as small as shapes are.
MAX_FOLD_BYTES = 256 * 2**20
SMALL_ELEMENTS = 1024
MAX_GENERATED_BYTES = 2**30
MAX_RANK = 16
# Kinds of op that may be found wrong in one import, each of which costs a run of the model.
MAX_KEPT_ROUNDS = 8
CACHED_IMPORTS = 4
