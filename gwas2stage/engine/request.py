"""The checked options of a `scan` or `sets` run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from gwas2stage.errors import UsageError
from gwas2stage.genotypes.source import Source
from gwas2stage.options.declare import Options, flag_name, named, refuse_unknown
from gwas2stage.options.genotypes import GenotypeOptions, QualityOptions, Region, VariantOptions
from gwas2stage.options.model import NULL_GROUPS
from gwas2stage.options.run import STUDY_GROUPS, CommonOptions, RunOptions, Shard
from gwas2stage.resources import allowed_cpus
from gwas2stage.results.provenance import command_line, fingerprint, identify, option_files
from gwas2stage.results.schema import SETS, VARIANTS
from gwas2stage.study.fitting import NullOptions

Group = TypeVar("Group", bound=Options)


@dataclass(frozen=True)
class Request:
    """A command's options, by group."""

    command: str
    genotypes: GenotypeOptions
    null: NullOptions
    variants: VariantOptions
    quality: QualityOptions
    run: RunOptions
    common: CommonOptions
    own: tuple[Options, ...]  # The groups that only the command itself reads.

    @classmethod
    def parse(cls, command: str, groups: Sequence[type[Options]], keywords: Mapping[str, Any]) -> "Request":
        refuse_unknown(keywords, *groups)
        if keywords.get("null") is not None and (fitted := named(keywords, *NULL_GROUPS)):
            raise UsageError(
                f"{flag_name(fitted[0])} shapes the null models: give it to `fit`, not with --null"
            )
        shared = (*STUDY_GROUPS, RunOptions, CommonOptions)
        return cls(
            command,
            GenotypeOptions.among(keywords),
            NullOptions.among(keywords),
            VariantOptions.among(keywords),
            QualityOptions.among(keywords),
            RunOptions.among(keywords),
            CommonOptions.among(keywords),
            tuple(group.among(keywords) for group in groups if group not in shared),
        )

    def options(self, group: type[Group]) -> Group:
        """One of the command's own groups."""
        return next(item for item in self.own if isinstance(item, group))

    @property
    def shard(self) -> Shard:
        return self.run.shard or Shard(1, 1)

    @property
    def shards_whole_files(self) -> bool:
        """Whether the files can be cut evenly without a list of the selected variants."""
        return self.shard.total > 1 and not (
            self.variants.extract or self.variants.chr or self.variants.region
        )

    def shard_regions(self, source: Source) -> list[Region] | None:
        """This shard's share by the genotypes' index, where that spares it listing every variant."""
        shares = source.split(self.shard.total) if self.shards_whole_files else None
        if shares is None:
            return None
        source.claim(regions := shares[self.shard.number - 1])
        return regions

    @property
    def threads(self) -> int:
        return self.common.threads or allowed_cpus()

    @property
    def _deciding(self) -> list[Options]:
        """The groups that decide the results."""
        return [self.genotypes, *self.null, self.variants, self.quality, *self.own]

    @property
    def table(self) -> str:
        return SETS if self.command == "sets" else VARIANTS

    @property
    def groups(self) -> list[Options]:
        """The options that all shards and attempts share."""
        return [*self._deciding, replace(self.run, shard=None, resume=False), self.common]

    def command_line(self) -> str:
        return command_line(self.command, self.groups)

    def files(self, source: Source) -> list[Path]:
        tables = [self.run.null] if self.run.null else self.null.files()
        return [*source.files, *tables, *option_files([self.variants, *self.own])]

    def inputs(self, source: Source) -> list[dict[str, Any]]:
        return [identify(file) for file in self.files(source)]

    def fingerprint(self, inputs: list[dict[str, Any]]) -> str:
        return fingerprint(self.command, self._deciding, inputs)
