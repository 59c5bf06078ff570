"""What runs an exported package, which ships this folder as `runtime/`.

It imports only numpy, max and the folders beside it, and finds the package's files one level up.
"""
