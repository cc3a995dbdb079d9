"""Records, fake profiles, and the directory that stores them."""
