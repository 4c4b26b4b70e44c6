"""Rows: read from any table, cut into blocks, and subsampled. Nothing here knows of a model."""
