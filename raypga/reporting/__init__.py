"""What a user sees of a run: the result, progress and plots."""
