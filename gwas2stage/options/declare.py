"""How an option is declared, and how the values given for it are checked."""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Self, get_args

from gwas2stage.errors import UsageError
from gwas2stage.files import Pipe, keeping_pipes
from gwas2stage.options.in_memory import frame_file, is_frame

Converter = Callable[[Any], Any]


@dataclass(frozen=True)
class Declaration:
    """How an option is shown in the help, and how its values are converted."""

    metavar: str | None  # None for a flag
    help: str
    convert: Converter
    many: bool
    prepare: Converter | None = None  # It sees the whole value first.


def option(metavar: str, help: str, convert: Converter = str, default: Any = None) -> Any:
    return field(default=default, metadata={"option": Declaration(metavar, help, convert, many=False)})


def required(metavar: str, help: str, convert: Converter = str) -> Any:
    return option(metavar, help, convert, MISSING)


def many(metavar: str, help: str, convert: Converter = str, default: tuple[Any, ...] = ()) -> Any:
    """A list: repeated or, unless its items are paths or `verbatim`, comma-separated."""
    return field(default=default, metadata={"option": Declaration(metavar, help, convert, many=True)})


def table_file(help: str) -> Any:
    """A table: a file, or in Python a DataFrame."""
    return field(default=None, metadata={"option": Declaration("FILE", help, _table, many=False)})


def id_files(help: str, as_files: Converter) -> Any:
    """Lists of IDs: files, or in Python a sequence of IDs, which `as_files` turns into a file."""
    return field(default=(), metadata={"option": Declaration("FILE", help, path, True, as_files)})


def flag(help: str) -> Any:
    return field(default=False, metadata={"option": Declaration(None, help, bool, many=False)})


def flag_name(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def path(value: Any) -> Path:
    if not os.fspath(value) or "\0" in str(value):
        raise ValueError("a path")
    if isinstance(value, Pipe):
        return value
    return keeping_pipes(Path(value).expanduser())


def verbatim(value: Any) -> str:
    return str(value)


def choice(*names: str) -> Converter:
    def convert(value: Any) -> str:
        for name in names:
            if name.lower() == str(value).lower():
                return name
        raise ValueError("one of " + ", ".join(names))

    return convert


def number(least: float = -math.inf, most: float = math.inf, *, whole: bool = False) -> Converter:
    def convert(value: Any) -> float:
        try:
            result = float(value)
        except (ValueError, OverflowError):
            result = math.nan
        if math.isfinite(result) and least <= result <= most and (result.is_integer() or not whole):
            return int(result) if whole else result
        span = f" of at least {least:g}" if most == math.inf else f" from {least:g} to {most:g}"
        raise ValueError(("a whole number" if whole else "a number") + (span if least > -math.inf else ""))

    return convert


def _converted(keyword: str, declaration: Declaration, value: Any) -> Any:
    def convert(item: Any) -> Any:
        try:
            return declaration.convert(item)
        except (TypeError, ValueError) as error:
            wanted = error if isinstance(error, ValueError) else declaration.metavar
            raise UsageError(f"{flag_name(keyword)} takes {wanted}, not {item!r}") from None

    if declaration.prepare:
        value = declaration.prepare(list(value) if isinstance(value, Iterator) else value)
    if not declaration.many:
        return convert(value)
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if declaration.convert not in (path, verbatim):
        items = [part.strip() for item in items for part in str(item).split(",") if part.strip()]
    converted = [convert(item) for item in items]
    return tuple(converted if declaration.convert is verbatim else dict.fromkeys(converted))


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options. Making one converts and checks its values."""

    title: ClassVar[str]

    def __post_init__(self) -> None:
        pipes: dict[Pipe, Pipe] = {}
        for item in fields(self):
            value = getattr(self, item.name)
            if value is not None:
                value = _converted(item.name, item.metadata["option"], value)
            if value is None or value == ():
                if item.default is MISSING:
                    raise UsageError(f"{flag_name(item.name)} is required")
                value = item.default
            if isinstance(value, Pipe):  # One pipe may be both --pheno and --covar.
                value = pipes.setdefault(value, value)
            object.__setattr__(self, item.name, value)
        self.check()

    def check(self) -> None:
        """Refuse values that contradict each other."""

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> Self:
        return cls(**{item.name: keywords.get(item.name) for item in fields(cls)})

    def given(self) -> dict[str, Any]:
        """The values that differ from their defaults."""
        values = {item.name: (getattr(self, item.name), item.default) for item in fields(self)}
        return {name: value for name, (value, default) in values.items() if value != default}

    def arguments(self) -> list[str]:
        """The command-line words that give these values."""
        words = []
        for name, value in self.given().items():
            for item in value if type(value) is tuple else [value]:
                if item is True:
                    words.append(flag_name(name))
                elif str(item).startswith("-"):
                    words.append(f"{flag_name(name)}={item}")
                else:
                    words += [flag_name(name), str(item)]
        return words


def named(keywords: Mapping[str, Any], *groups: type[Options]) -> list[str]:
    """The options of these groups that the user gave, even with their default values."""
    values = {item.name: keywords.get(item.name) for group in groups for item in fields(group)}
    return [
        name
        for name, value in values.items()
        if value is not None and not (isinstance(value, tuple | list) and not value)
    ]


def with_keywords(signature: inspect.Signature, groups: Iterable[type[Options]]) -> inspect.Signature:
    """A command's signature, with its options in place of `**keywords`."""
    keywords = {
        item.name: inspect.Parameter(
            item.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if item.default is MISSING else item.default,
            annotation=_accepted(item),
        )
        for group in groups
        for item in fields(group)
    }
    own = [item for item in signature.parameters.values() if item.kind is not item.VAR_KEYWORD]
    return signature.replace(parameters=[*own, *keywords.values()])


def _accepted(item: Field[Any]) -> str:
    """The type that a caller may pass for an option, which is wider than the one that it is held as."""
    held: Any = (get_args(item.type) or [item.type])[0]
    declaration = item.metadata["option"]
    if not (one := getattr(declaration.convert, "accepts", None)):
        one = {Path: "str | PathLike[str]", bool: "bool", int: "float", float: "float"}.get(held, "str | int")
    if declaration.prepare:
        return "str | PathLike[str] | Iterable[object] | None"
    return one + f" | Iterable[{one}]" * declaration.many + " | None" * (item.default is not MISSING)


def accepting(types: str) -> Callable[[Converter], Converter]:
    """Mark a converter that takes other types than its option's own suggests."""

    def mark(convert: Converter) -> Converter:
        convert.accepts = types  # type: ignore[attr-defined]
        return convert

    return mark


@accepting("str | PathLike[str] | DataFrame")
def _table(value: Any) -> Path:
    return frame_file(value) if is_frame(value) else path(value)


def refuse_unknown(keywords: Mapping[str, Any], *groups: type[Options]) -> None:
    known = {item.name for group in groups for item in fields(group)}
    if unknown := sorted(set(keywords) - known):
        raise UsageError(f"there is no option {unknown[0]!r}")
