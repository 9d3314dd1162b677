"""The check that a dictionary is a local maximum of the criterion."""
