"""The optimiser and the intervals, written once for any likelihood."""
