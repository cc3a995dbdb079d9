"""Detectors, caps and robust training. None has access to the attack, its target or its size."""
