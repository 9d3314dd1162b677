"""Learning a dictionary from signals."""
