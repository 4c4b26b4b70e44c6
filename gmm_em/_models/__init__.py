"""What EM fits: each model gives the M-step and the objective. Start reading at `protocol`."""
