"""The `raypga` command."""

from raypga.cli.commands import main

__all__ = ["main"]
