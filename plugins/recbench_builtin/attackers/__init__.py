"""Built-in attackers."""
