"""Jobs run in a child process, so that a kernel can crash or hang without harm."""
