"""The driver, its configuration, backend selection, cost calibration and resuming from a checkpoint."""
