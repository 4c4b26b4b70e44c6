"""EM itself, for any model. Start reading at `fit`, and then at `loop`."""
