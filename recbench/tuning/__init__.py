"""Tuning recommenders on validation data."""
