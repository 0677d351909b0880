"""The race detector: happens-before, by the PTX memory model, for each lane."""
