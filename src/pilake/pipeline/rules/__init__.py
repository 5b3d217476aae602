"""Rules that span tables and files. `load_plan` calls `exports.add_exports`, and the `check` of the others."""
