"""A benchmark of how easily recommender systems can be manipulated."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `recbench --help` starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
