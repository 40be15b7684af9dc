"""`fit`: the null models of every trait and approach, saved for `scan --null` and `sets --null`."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gwas2stage import __version__
from gwas2stage.errors import InputError
from gwas2stage.files import refuse_existing
from gwas2stage.genotypes.formats import open_genotypes
from gwas2stage.genotypes.selection import VariantSelection
from gwas2stage.genotypes.source import Source
from gwas2stage.options.declare import refuse_unknown
from gwas2stage.options.genotypes import GenotypeOptions
from gwas2stage.options.run import FIT_GROUPS, CommonOptions, FitOptions
from gwas2stage.progress import log, messages, transcript
from gwas2stage.resources import allowed_cpus, format_bytes, peak_memory, thread_limit
from gwas2stage.results.provenance import command_line, fingerprint, identify
from gwas2stage.study.fitting import (
    SEX_CHROMOSOMES,
    NullOptions,
    complete_study,
    depends_on_sex,
    fit_autosomes,
)
from gwas2stage.study.saved import save_study


@dataclass(frozen=True)
class FitRequest:
    """These are the checked options of `fit`."""

    genotypes: GenotypeOptions
    null: NullOptions
    saved: FitOptions

    def origin(self, source: Source) -> dict[str, Any]:
        """What the models are made from. It holds no time and no more of a path than was given."""
        groups = [self.genotypes, *self.null]
        inputs = [identify(file) | {"path": str(file)} for file in (*source.files, *self.null.files())]
        wanted = depends_on_sex(source.genome, source.genome.expand(self.saved.chr) or SEX_CHROMOSOMES)
        return {
            "gwas2stage": __version__,
            "command": command_line("fit", groups),
            "inputs": inputs,
            "fingerprint": fingerprint(" ".join(["fit", *wanted]), groups, inputs),
        }


def _check_writable(path: Path, overwrite: bool) -> None:
    """Before a fit that may take hours."""
    if path.is_dir():
        raise InputError(f"{path} is a directory: the --out of `fit` is a file, such as null.zip")
    refuse_existing(path, overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


def fit(**keywords: Any) -> Path:
    """Fit the null models and save them. The file, which is returned, holds per-person data.

    The keywords are the command's options: `fit(bfile="cohort", pheno="pheno.tsv", out="null.zip")`.
    """
    refuse_unknown(keywords, *FIT_GROUPS)
    request = FitRequest(
        GenotypeOptions.among(keywords), NullOptions.among(keywords), FitOptions.among(keywords)
    )
    common, path = CommonOptions.among(keywords), request.saved.out
    threads = common.threads or allowed_cpus()
    with messages(common.quiet), thread_limit(threads), open_genotypes(request.genotypes, threads) as source:
        _check_writable(path, common.overwrite)
        origin = request.origin(source)
        chromosomes = VariantSelection(chromosomes=request.saved.chr).sex_chromosomes(source)
        scratch = path.with_name(f"{path.name}.unfinished")
        with transcript() as lines:
            study = complete_study(fit_autosomes(source, request.null, threads), chromosomes, common, scratch)
        refuse_existing(path, common.overwrite)
        save_study(path, study, source.samples, origin, lines)
        if request.null.polygenic.given():
            from gwas2stage.study.polygenic import remove_checkpoints

            remove_checkpoints(scratch)
        log.info(f"Peak memory: {format_bytes(peak_memory())}")
        log.info(f"Null models: {path} ({format_bytes(path.stat().st_size)}, with per-person data)")
    return path
