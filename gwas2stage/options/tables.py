"""The options that say which samples and table columns a study uses."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gwas2stage.errors import UsageError
from gwas2stage.options.declare import (
    Options,
    choice,
    flag,
    id_files,
    many,
    number,
    option,
    path,
    table_file,
    verbatim,
)
from gwas2stage.options.in_memory import sample_files


def _missing_code(value: Any) -> str:
    column, mark, code = str(value).rpartition("=")
    try:
        return column + mark + ("none" if code.lower() == "none" else f"{number()(code):.15g}")
    except ValueError:
        raise ValueError("numbers or none, each perhaps after COLUMN=") from None


def _columns(help: str) -> Any:
    """A name may hold a comma, so only the table can split a list of them."""
    return many("NAMES", help, verbatim)


@dataclass(frozen=True, kw_only=True)
class SampleOptions(Options):
    """These options choose samples by lists of their IDs."""

    title = "Sample filters"
    keep: tuple[Path, ...] = id_files("Use only the samples listed.", sample_files)
    remove: tuple[Path, ...] = id_files("Leave out the samples listed.", sample_files)


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    """These options say which traits and covariates are read, and how."""

    title = "Model"
    pheno: Path | None = table_file("Phenotype table. Default: the FAM file's sixth column.")
    pheno_name: tuple[str, ...] = _columns("Traits to test. Default: all.")
    covar: Path | None = table_file("Covariate table.")
    covar_name: tuple[str, ...] = _columns("Covariates to use. Default: all.")
    formula: tuple[str, ...] = many(
        "TEXT", "Traits and covariates in R's notation, such as 'log(TG) ~ age * sex'. Repeatable.", verbatim
    )
    where: str | None = option("TEXT", "Use only the samples that meet a condition, such as 'age >= 18'.")
    stratify: str | None = option("COLUMN", "Also analyse each level of this column on its own.")
    id_column: str | None = option("NAME", "The tables' sample ID column, if it is not IID.")
    sex: str | None = option("COLUMN", "The column of either table that gives sex, for X and Y.")
    categorical: tuple[str, ...] = _columns("Covariates to read as categories.")
    numeric: tuple[str, ...] = _columns("Covariates to read as numbers.")
    allow_binary: bool = flag("Analyse a two-valued trait as a quantitative one.")
    skip_bad_traits: bool = flag("Leave out the traits that cannot be read or fitted, and list them.")
    missing_code: tuple[str, ...] = many(
        "LIST|none", "Numbers that mean missing, such as -999, or age=99 for one column.", _missing_code
    )
    minus_nine: str | None = option(
        "missing|value", "What -9 means. Default: missing, unless in doubt.", choice("missing", "value")
    )
    condition: tuple[str, ...] = many("IDS", "Variants to add to the covariates.")
    condition_list: Path | None = option("FILE", "A file of such variant IDs.", path)
    permute: int | None = option(
        "SEED", "Permute each trait across samples: a negative control.", number(0, 2**53, whole=True)
    )

    def check(self) -> None:
        if self.minus_nine == "value" and "-9" in self.missing_code:
            raise UsageError("--minus-nine value contradicts --missing-code -9")
        if self.formula and self.covar_name:
            raise UsageError("--formula names the covariates, so leave out --covar-name")
        if self.covar_name and not self.covar:
            raise UsageError("--covar-name needs --covar")
        if self.pheno_name and not self.pheno:
            raise UsageError("--pheno-name needs --pheno")
