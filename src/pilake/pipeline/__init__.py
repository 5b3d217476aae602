"""The pipeline file's typed model, and the plan: steps and their order."""
