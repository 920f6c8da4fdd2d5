"""What every model family shares: the run folder, the clock, the fast step, checkpoints and exports."""
