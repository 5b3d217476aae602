"""Rules of one capability each. Every module here defines `check(plan, workspace)`, which `load_plan` calls."""
