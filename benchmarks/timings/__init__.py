"""What `python -m benchmarks` times: its rows, their inputs and their baselines."""
