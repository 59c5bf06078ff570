"""The files in `.porttui/` through which jobs tell the screen about the project."""

REPORT_FILE = "report.json"
NODES_FILE = "nodes.json"
# The screen ignores a snapshot of another format, and has a new one made.
SNAPSHOT_FORMAT = 1
