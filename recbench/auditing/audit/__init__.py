"""How many fake accounts it takes to move an item: a search over budgets, and its page."""
