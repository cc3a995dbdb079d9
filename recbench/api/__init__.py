"""The Python API. Every command is a thin wrapper around one of these functions."""
