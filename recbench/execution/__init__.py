"""Where trials run. Nothing here changes a number."""
