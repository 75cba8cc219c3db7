"""Local solvers and basin hopping. Each search is a Python generator of batches, which `adapter.py` runs in a deme."""
