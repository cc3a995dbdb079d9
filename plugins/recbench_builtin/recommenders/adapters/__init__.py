"""Adapters that make the models of other libraries and programs available as recommenders."""
