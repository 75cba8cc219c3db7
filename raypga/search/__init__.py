"""The deterministic part of a run: the coordinator, its islands and its state. No clock, file, thread or Ray."""
