"""The robust-fit defence."""
