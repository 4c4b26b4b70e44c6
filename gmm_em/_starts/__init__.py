"""Where a run begins. `choice` picks one kind of start from the arguments."""
