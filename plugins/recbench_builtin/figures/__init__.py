"""Figures drawn from records. All but `budgets` and `sweep` follow the paper on oblivious recommenders."""
