"""Rules that span tables and files. `load_plan` calls the `check` of each module."""
