"""The base classes that plugins implement, and the objects that the harness passes to them."""
