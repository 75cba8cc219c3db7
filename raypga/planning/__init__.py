"""From measured costs to a plan."""
