"""The stored formats of checkpoints, plans and results. They hold no pickle and import no class that they store."""
