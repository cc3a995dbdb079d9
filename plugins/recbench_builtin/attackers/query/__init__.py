"""Attacks that search by querying the oracle."""
