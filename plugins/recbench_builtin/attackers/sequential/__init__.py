"""Attacks on sequential recommenders, whose profiles have an order."""
