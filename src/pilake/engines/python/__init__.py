"""Runs a `python_job`. `engine` is the task's side, and `transform` the side of the job's own process."""
