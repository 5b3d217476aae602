"""What keeps a lake small, quick and recoverable."""
