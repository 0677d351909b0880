"""Warpgroup multiplies, as functional mode performs them: at once."""


class TensorUnit:
    """The part of a port that runs asynchronous multiplies."""
