"""Threads, memory and the arrays of other libraries. Nothing here knows of mixtures."""
