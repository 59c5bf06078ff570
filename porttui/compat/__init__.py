"""Every private name of torch, onnxscript and MAX that porttui uses, each with a test in tests/compat."""

# The releases on which those tests have passed.
TESTED = {"torch": ("2.11", "2.13", "2.14"), "max": ("26.7",)}
