"""How a command ends badly: one line, in the command's own terms, with no credential in it."""

import json
import os
import shlex
import signal
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from daskpca.credentials import redact
from daskpca.errors import ConflictError, Message, Option

SECRETS = "daskpca.secrets"
"""The key in click's ``Context.meta`` of the values that no message may show."""

_SIGNAL_STATUS = 128  # shells report death by a signal as this plus the signal's number
_SELF_EXPLAINING = (ValueError, TypeError, OSError, ImportError, MemoryError)
_FLAGS = {"n_components": "-k", "sample_dims": "--sample-dim", "variables": "--var"}


class Failure(click.ClickException):
    """An error that click prints as it is, with an exit code of our choice."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code  # type: ignore[misc]


class Terminated(KeyboardInterrupt):
    """SIGTERM, as a batch system sends it. It unwinds and tidies up exactly as Ctrl-C does."""


class OneLineGroup(click.Group):
    """A group whose commands report every failure and warning in one line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _one_line_failures(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _one_line_failures(ctx), _one_line_warnings(ctx), _sigterm_interrupts():
            return super().invoke(ctx)


def in_command_terms(error: Exception | str) -> str:
    """Return the library's message, naming options where it names Python's parameters."""
    message = error.args[0] if isinstance(error, Exception) and error.args else error
    return message.spelled(_as_flag) if isinstance(message, Message) else str(error)


def _as_flag(option: Option) -> str:
    """Return a parameter and its value as they are spelled on the command line."""
    flag = _FLAGS.get(option.name, "--" + option.name.replace("_", "-"))
    if option.value is ... or option.value is True:
        return flag
    if option.name == "standardize" and isinstance(option.value, str):
        return f"--scale {option.value}"
    if option.name == "base_period":
        return f"{flag} {':'.join(str(end or '') for end in option.value)}"
    if isinstance(option.value, dict):
        return f"{flag} {shlex.quote(json.dumps(option.value))}"
    values = option.value if isinstance(option.value, list | tuple) else [option.value]
    return " ".join(f"{flag} {shlex.quote(str(value))}" for value in values)


@contextmanager
def _one_line_failures(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except click.UsageError as error:
        message = f"{error.format_message()} See '{(error.ctx or ctx).command_path} --help'."
        raise Failure(_safe_line(message, ctx), error.exit_code) from None
    except ConflictError as error:
        raise Failure(
            _safe_line(in_command_terms(error), ctx), click.UsageError.exit_code
        ) from None
    except Terminated:
        raise Failure("Terminated.", _SIGNAL_STATUS + signal.SIGTERM) from None
    except KeyboardInterrupt:
        raise Failure("Interrupted.", _SIGNAL_STATUS + signal.SIGINT) from None
    except Exception as error:
        if os.environ.get("DASKPCA_TRACEBACK"):
            click.echo(redact(traceback.format_exc(), ctx.meta.get(SECRETS)), err=True)
        raise Failure(_safe_line(_describe(error), ctx)) from None


@contextmanager
def _one_line_warnings(ctx: click.Context) -> Iterator[None]:
    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {_safe_line(in_command_terms(message), ctx)}", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    def interrupt(*_: Any) -> None:
        raise Terminated

    earlier = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _describe(error: Exception) -> str:
    message = in_command_terms(error)
    if not (message and isinstance(error, _SELF_EXPLAINING)):
        message = f"{type(error).__name__}: {message}"
    return " ".join([message, *(f"({note})" for note in getattr(error, "__notes__", ()))])


def _safe_line(message: str, ctx: click.Context) -> str:
    """Return the message as one line, without any credential."""
    lines = redact(message, ctx.meta.get(SECRETS)).splitlines()
    return " ".join(line.strip() for line in lines if line.strip())
