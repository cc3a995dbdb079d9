"""The adaptive attack: a search for profiles on a surrogate of each family of models."""
