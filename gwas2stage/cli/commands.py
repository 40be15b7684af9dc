"""Click commands built from option groups, with grouped help and one-line errors."""

import errno
import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, fields
from types import FrameType
from typing import Any

import click

from gwas2stage.errors import InputError, UsageError
from gwas2stage.options.declare import Options, flag_name

# Python, Arrow and the loader have no other way to say that a thread's stack or a library did not fit.
_NO_MEMORY_WORDS = ("can't start new thread", "Failed to launch worker thread", "failed to map segment")


def _click_option(item: Field[Any]) -> click.Option:
    declaration, name = item.metadata["option"], flag_name(item.name)
    if declaration.metavar is None:
        return click.Option([name], is_flag=True, default=None, help=declaration.help)
    note = ""
    if item.default is MISSING:
        note = " Required."
    elif item.default not in (None, ()):
        note = f" Default: {','.join(map(str, item.default)) if declaration.many else item.default}."
    # Every option may be repeated, so that a repeat of a single one is refused rather than ignored.
    return click.Option(
        [name],
        metavar=declaration.metavar,
        multiple=True,
        help=declaration.help + note,
        callback=None if declaration.many else _only_value,
    )


def _only_value(_: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(set(values)) > 1:
        raise click.UsageError(f"{parameter.opts[0]} takes one value, and was given {len(values)}")
    return values[0] if values else None


def _stop(number: int, _: FrameType | None) -> None:
    raise KeyboardInterrupt(signal.Signals(number).name)


def _failure(message: object, status: int) -> click.ClickException:
    error = click.ClickException(" ".join(str(message).splitlines()))
    error.exit_code = status  # type: ignore[misc]
    return error


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    return any(words in str(error) for words in _NO_MEMORY_WORDS)


class Command(click.Command):
    def __init__(self, *args: Any, groups: Sequence[type[Options]], example: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.example = example
        self.sections = {group.title: [_click_option(item) for item in fields(group)] for group in groups}
        self.params += [parameter for section in self.sections.values() for parameter in section]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in self.sections.items():
            with formatter.section(title):
                formatter.write_dl([row for item in section if (row := item.get_help_record(ctx))])
        with formatter.section("Example"):
            formatter.write(f"  {self.example}\n")

    def invoke(self, ctx: click.Context) -> Any:
        # OpenBLAS would load with a spinning thread for each core of the node, whatever --threads.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        before = signal.signal(signal.SIGTERM, _stop)
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _failure(error, 2 if isinstance(error, UsageError) else 1) from None
        except Exception as error:
            if _is_out_of_memory(error):
                raise _failure("out of memory: ask for more, or use fewer --threads or traits", 1) from None
            if not isinstance(error, OSError):
                raise
            raise _failure(f"{error.filename}: {error.strerror}" if error.filename else error, 1) from None
        except KeyboardInterrupt as interrupt:
            raise _failure(f"stopped by {str(interrupt) or 'Ctrl-C'} before it finished", 1) from None
        finally:
            signal.signal(signal.SIGTERM, before)


def command(
    *groups: type[Options], example: str, **settings: Any
) -> Callable[[Callable[..., None]], Command]:
    return click.command(cls=Command, groups=groups, example=example, **settings)
