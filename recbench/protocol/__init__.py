"""The steps of a trial, which determine its numbers. Start with `trial.py`."""
