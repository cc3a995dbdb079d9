"""Computes DataFrames from records, without formatting."""
