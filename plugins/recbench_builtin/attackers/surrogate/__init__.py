"""Attacks that optimise profiles on a surrogate model."""
