"""The release gate, which decides whether a candidate model is easier to manipulate than a baseline."""
