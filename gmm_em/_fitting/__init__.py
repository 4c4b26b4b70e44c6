"""Fitting: the EM loop and all that surrounds it. Start reading at `loop`."""
