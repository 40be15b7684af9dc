"""The command line: parse, make one library call, and print any error as one line."""

import errno
import os
import signal
from dataclasses import MISSING, Field, fields
from types import FrameType
from typing import Any

import click

import gwas2stage
from gwas2stage.commands import COMMANDS
from gwas2stage.errors import InputError, UsageError
from gwas2stage.options.declare import flag_name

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


def _submit(words: tuple[str, ...], **options: Any) -> None:
    name, *arguments = words[words[:1] == ("gwas2stage",) :] or [""]
    if name not in ("scan", "sets"):
        raise UsageError("after --, give a command line that begins with scan or sets")
    keywords = main.commands[name].make_context(f"gwas2stage {name}", arguments).params
    submit: Any = gwas2stage.submit
    submission = submit(name, **keywords | {key: value for key, value in options.items() if value})
    click.echo(submission.jobs.get("merge") or os.fsencode("\n".join(submission.commands)))


class _Command(click.Command):
    """One of `COMMANDS`, with its options in titled sections."""

    def __init__(self, name: str) -> None:
        declared = COMMANDS[name]
        self.example = f"gwas2stage {name} {declared.example}"
        self.sections = {group.title: list(map(_click_option, fields(group))) for group in declared.groups}
        parameters: list[click.Parameter] = [item for section in self.sections.values() for item in section]
        if usage := declared.arguments:
            count = -1 if "..." in usage else 1
            parameters.append(click.Argument(["words"], name != "submit", metavar=usage, nargs=count))

        def call(words: Any = (), **options: Any) -> None:
            if options.get("out", "") is None and name in ("scan", "sets"):  # Only Python may do without.
                raise UsageError("--out is required")
            getattr(gwas2stage, name)(*([words] if isinstance(words, str) else words), **options)

        super().__init__(name, None, _submit if name == "submit" else call, parameters, declared.help)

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
            raise
        except KeyboardInterrupt as interrupt:
            raise _failure(f"stopped by {str(interrupt) or 'Ctrl-C'} before it finished", 1) from None
        finally:
            signal.signal(signal.SIGTERM, before)


@click.group(
    name="gwas2stage",
    commands=[_Command(name) for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=f"\b\nExample:\n  gwas2stage scan {COMMANDS['scan'].example}",
)
@click.version_option(gwas2stage.__version__)
def main() -> None:
    """Quantitative-trait GWAS with a rank-normalised test that holds its level."""


main.list_commands = lambda ctx: list(COMMANDS)  # type: ignore[method-assign]  # In the order of use.
