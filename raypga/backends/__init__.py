"""Backends run the islands and the evaluations: in this process, or on Ray."""
