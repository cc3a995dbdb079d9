"""Renders DataFrames as text, LaTeX, HTML tables and charts."""
