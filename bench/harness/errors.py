"""The failure that the harness reports by its message alone."""


class BenchError(Exception):
    """An installation, a server or a check failed."""
