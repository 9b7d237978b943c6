"""The frame of every command: the standard streams, and one line of output per error or warning."""

import errno
import io
import os
import sys
import warnings
from contextlib import redirect_stderr, suppress
from typing import Any

import click

from fastcbow.words import escape_control_characters

_USER_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    OSError,
    MemoryError,
    ArithmeticError,
    ImportError,
    RuntimeError,
)
_SHELL_EQUIVALENTS = {
    "Corpus.from_events": "--by and --item",
    "use evaluate_sessions": "--by and --item",
    "Corpus.from_graph": "--graph",
    "load_classifier": "fastcbow classify",
    "timedelta(": "--gap 30m",
}


def print_message(message: str) -> None:
    print(
        f"fastcbow: {escape_control_characters(' '.join(message.splitlines()))}", file=sys.stderr, flush=True
    )


def describe_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def add_flag_hint(message: str, context: click.Context) -> str:
    """Append the command's flags for the parameters and calls that a library message names."""
    words = message.replace("(", " ").replace("=", "= ").split() or [""]
    names = {word.strip("=,.:;") for word in words if "=" in word or "_" in word} | {words[0]}
    flags = [
        "/".join([max(option.opts, key=len), *option.secondary_opts])
        for option in context.command.params
        if isinstance(option, click.Option) and str(option.name).removeprefix("no_") in names
    ]
    flags += [shell for call, shell in _SHELL_EQUIVALENTS.items() if call in message]
    return f"{message} (on the command line: {', '.join(flags)})" if flags else message


class Command(click.Command):
    """Reports each error and warning in one line, with the flags that it concerns."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message(
                f"warning: {add_flag_hint(str(message), ctx)}"
            )
            try:
                return super().invoke(ctx)
            except click.exceptions.Exit:  # which is a RuntimeError
                raise
            except _USER_ERRORS as error:
                if getattr(error, "errno", None) == errno.EPIPE:  # click exits silently on this
                    raise
                raise click.ClickException(add_flag_hint(describe_error(error), ctx)) from None


class Program(click.Group):
    command_class = Command

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a locale's code page cannot encode most scripts
            encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        stderr: Any = _BestEffortStream(sys.stderr or io.StringIO())
        with redirect_stderr(stderr):
            exit_status = self._run_command(*args, **kwargs | {"standalone_mode": False})
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would flush again at exit, and report that error too
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(exit_status)

    def _run_command(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return 2
        except click.UsageError as error:
            command = error.ctx.command_path if error.ctx else "fastcbow"
            print_message(f"{error.format_message()} See {command} --help.")
            return 2
        except click.Abort:
            return 130
        except (click.ClickException, OSError) as error:
            print_message(describe_error(error))
            return 1


class _BestEffortStream:
    """Wraps standard error and ignores write errors, so that work continues after its reader exits."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()
