"""Primitives that MAX lacks, or has only for sizes known at compile time."""
