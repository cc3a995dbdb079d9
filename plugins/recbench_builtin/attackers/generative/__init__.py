"""Attacks that sample profiles from a generative model."""
