"""Plugin discovery, selector resolution, and the hashes that identify plugin code."""
