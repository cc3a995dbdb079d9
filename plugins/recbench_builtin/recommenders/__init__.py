"""The built-in recommenders."""
