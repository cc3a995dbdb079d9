"""Shilling attacks: fake profiles built by fixed rules, without optimisation."""
