"""Each module here defines `app`, whose commands join the command line."""
