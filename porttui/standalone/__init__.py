"""What runs an exported package, which ships this folder as `runtime/`.

It imports only numpy, max and what is shipped beside it, and finds the package's files one level up.
"""
