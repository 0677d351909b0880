"""Bulk copies and cluster-wide operations, as functional mode performs them: at once."""


class CopyUnit:
    """The part of a port that moves tiles, and reaches the other blocks of a cluster."""
