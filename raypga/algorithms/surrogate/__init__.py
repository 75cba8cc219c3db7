"""Model-assisted search for costly functions."""
