"""What runs an exported package: its loader, its builds and its commands.

It imports only numpy, max and what is shipped beside it, and finds the package's files one level up.
"""
