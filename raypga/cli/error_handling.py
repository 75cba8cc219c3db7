"""Map exceptions to a one-line message and an exit code. An error in the user's code also prints its traceback."""

from __future__ import annotations

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

import raypga
from raypga.cli.options import SECTIONS, get_option_flag, get_option_names
from raypga.cli.signals import handle_sigterm, raise_interrupt
from raypga.errors import ClusterError, EvaluationError, UsageError
from raypga.validation import format_suggestion

EXIT_FAILURE, EXIT_USAGE_ERROR, EXIT_INTERRUPTED = 1, 2, 130
_PACKAGE_DIRECTORY = os.path.join(os.path.dirname(raypga.__file__), "")


class UserCodeError(Exception):
    """The user's Python file raised the exception in `__cause__`."""


class ErrorHandlingGroup(click.Group):
    def make_context(self, *args: Any, **keywords: Any) -> click.Context:
        with _report_errors():
            return super().make_context(*args, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        with _report_errors(), handle_sigterm(raise_interrupt):
            return super().invoke(ctx)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-"):
            raise UsageError(f"{args[0]!r} is not a command. {format_suggestion(args[0], self.commands)}")
        return super().resolve_command(ctx, args)


@contextmanager
def _report_errors() -> Iterator[None]:
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, click.exceptions.Exit, BrokenPipeError):
        raise
    except click.UsageError as error:
        _exit_with_error(_format_click_error(error), EXIT_USAGE_ERROR)
    except UsageError as error:
        _exit_with_error(_replace_keyword_with_flag(str(error)), EXIT_USAGE_ERROR)
    except OSError as error:
        if error.filename is None:
            raise
        _exit_with_error(f"{error.filename}: {error.strerror}. Check the path.", EXIT_USAGE_ERROR)
    except (EvaluationError, UserCodeError) as error:
        if error.__cause__ is not None:
            _print_traceback(error.__cause__)
        partial_result = getattr(error, "result", None)
        if partial_result is not None and partial_result.failures < partial_result.nfev - 1:
            click.echo(f"The best so far:\n{partial_result}", err=True)
        _exit_with_error(str(error).replace('on_error="worst"', "--on-error worst"), EXIT_FAILURE)
    except ClusterError as error:
        _exit_with_error(str(error), EXIT_FAILURE)
    except KeyboardInterrupt:
        _exit_with_error("Interrupted before there was a result.", EXIT_INTERRUPTED)


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(exit_code)


def _format_click_error(error: click.UsageError) -> str:
    if isinstance(error, click.NoSuchOption) and error.possibilities:
        return f"{error.option_name} is not an option. {format_suggestion(error.option_name, error.possibilities)}"
    command = error.ctx.command_path if error.ctx else "raypga"
    return f"{error.format_message().removesuffix('.')}. See `{command} --help`."


def _replace_keyword_with_flag(message: str) -> str:
    """Replace the keyword at the start of a library message with the option that the user typed."""
    return re.sub(
        rf"^({'|'.join(get_option_names(*SECTIONS))})=", lambda match: f"{get_option_flag(match[1])}=", message
    )


def _print_traceback(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
