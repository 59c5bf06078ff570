"""Pictures, folders of frames and video, into a model and out of it.

Exports ship this folder, so `init`, `run` and `python -m NAME` share it. Pillow and PyAV are imported on use.
"""
