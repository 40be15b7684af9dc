"""The small files beside an export, which say how it was made."""

import hashlib
import json
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gwas2stage.commands.export.options import ExportOptions
from gwas2stage.record import RunRecord
from gwas2stage.results.verdict import cuts, verdict

SIDECAR, SSF_METADATA = "-meta.json", "-meta.yaml"  # Each follows the export's own name.


def sidecar(record: RunRecord, trait: str, approach: str, options: ExportOptions, **counts: Any) -> str:
    """JSON with what an analyst of several studies must know of this one. It holds no path or sample ID."""
    model, on_x = record.null_models[trait], record.chromosome_x_null_models.get(trait)
    fields = {
        "trait": trait,
        "stratum": model.stratum,
        "approach": approach,
        "recommended": approach == model.recommended,
        "verdict": verdict(model),
        "beta_unit": model.approaches[approach].beta_unit,
        "trait_units_per_beta": model.approaches[approach].trait_units_per_beta,
        "n": model.n,
        "descriptives": model.descriptives,
        "covariates": model.covariates,
        "chromosome_x_covariates": on_x and on_x.covariates,
        "variance_components": model.stage_1.variance_components,
        "polygenic": model.polygenic,
        "settings": record.conventions,
        "format": options.format,
        "genome_build": options.genome_build,
        "least_minor_allele_count": options.mac,
        **counts,
        "notes": cuts(record),
        "software": f"gwas2stage {record.versions['gwas2stage']}",
    }
    return json.dumps(fields, ensure_ascii=False, indent=1, default=asdict) + "\n"


def ssf_metadata(
    record: RunRecord,
    trait: str,
    approach: str,
    options: ExportOptions,
    name: str,
    data: Path,
    is_sorted: bool,
) -> str:
    """The YAML that GWAS-SSF asks for, on the file `data`, which will be called `name`."""
    model = record.null_models[trait]
    notes = f"Wald tests under {approach}. beta is in {model.approaches[approach].beta_unit}."
    if record.permutation_seed is not None:
        notes += " The trait was permuted."
    if options.mac:
        notes += f" Variants with fewer than {options.mac:g} minor alleles are left out."
    with data.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    ancestry = {"sample_ancestry_category": options.ancestry} if options.ancestry else {}
    fields = {
        "trait_description": [trait],
        "genome_assembly": options.genome_build,
        "coordinate_system": "1-based",
        "genotyping_technology": options.genotyping_technology,
        "samples": [{"sample_size": model.n, "case_control_study": False, **ancestry}],
        "data_file_name": name,
        "file_type": "GWAS-SSF v1.0",
        "data_file_md5sum": digest.hexdigest(),
        "analysis_software": f"gwas2stage {record.versions['gwas2stage']}",
        "adjusted_covariates": model.covariates,
        "author_notes": " ".join([notes, *cuts(record)]),
        "is_harmonised": False,
        "is_sorted": is_sorted,
    }
    # JSON values are YAML too, and their quotes keep a trait called `no` or `a: b` text.
    lines = [
        f"{key}: {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in fields.items()
        if value not in ((), [])
    ]
    return "".join([*lines, f"date_metadata_last_modified: {datetime.now(UTC).date()}\n"])
