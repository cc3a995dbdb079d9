"""Expands a suite into trial specifications."""
