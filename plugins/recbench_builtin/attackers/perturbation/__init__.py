"""White-box attacks that shift a fitted model's embeddings, every row within an L2 radius."""
