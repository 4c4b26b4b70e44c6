"""The meaning of ``init_params="auto"``. Start reading at `search`."""
