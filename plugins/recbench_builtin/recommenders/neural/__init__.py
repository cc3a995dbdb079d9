"""Neural rankers in torch. Each combines a user representation, an interaction function and pre-training."""
