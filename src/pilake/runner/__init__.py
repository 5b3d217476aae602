"""Executes the steps of a plan. The command line and Airflow both come through `step.run_step`."""
