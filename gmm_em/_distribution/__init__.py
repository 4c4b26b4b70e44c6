"""The mixture as a distribution. Nothing here knows how it was fitted."""
