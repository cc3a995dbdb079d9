"""The commands for an engineer who runs a recommender: `scan`, `audit` and `gate`."""
