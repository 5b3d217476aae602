"""The Spark engine. Spark computes a result and writes its files; the worker checks it and delta-rs commits it."""
