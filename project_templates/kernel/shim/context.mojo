"""Stands in for MAX's DeviceContext where a kernel only passes it on to a loop."""


struct DeviceContext(ImplicitlyCopyable, RegisterPassable):
    def __init__(out self, *, api: StaticString):
        pass

    def synchronize(self):
        """A stand-in loop returns only when its work is done."""
        pass
