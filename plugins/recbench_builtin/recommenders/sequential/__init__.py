"""Models that predict the next item from the order of a history."""
