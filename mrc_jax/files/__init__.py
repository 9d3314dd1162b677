"""Dictionaries and signals in files."""
