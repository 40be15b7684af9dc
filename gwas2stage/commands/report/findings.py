"""The plain sentences that open a trait's section."""

from collections.abc import Iterator, Sequence

from gwas2stage.commands.report.digest import ALL, LEAST_TAIL_DEPARTURE, Digest
from gwas2stage.commands.report.markup import listed
from gwas2stage.progress import counted
from gwas2stage.record import TraitRecord
from gwas2stage.results.tables.variants import FEW_MINOR_ALLELES

_SLIGHT_SKEW, _STRONG_SKEW, _HEAVY_TAILS = 0.3, 1.0, 1.0
_WIDE_CHANCE = 1.1  # Of lambda_gc.
_DIRECTIONS = {1: "inflated", -1: "deflated"}


def residual_shape(model: TraitRecord) -> str:
    residuals = model.residuals
    skew, kurtosis = residuals.raw.skewness, residuals.raw.excess_kurtosis
    if abs(skew) >= _SLIGHT_SKEW:
        degree = "strongly" if abs(skew) >= _STRONG_SKEW else "somewhat"
        shape = f"{degree} skewed to the {'right' if skew > 0 else 'left'}"
    else:
        shape = "nearly symmetric" + (", with heavy tails" if kurtosis > _HEAVY_TAILS else "")
    share, distinct = residuals.largest_tie_share, counted(residuals.distinct_values, "distinct value")
    if residuals.distinct_values == model.n:
        ties = "No two samples share a value."
    else:
        tied = round(share * model.n)
        ties = f"The trait has {distinct}, and {tied:,} samples ({share:.1%}) share the commonest."
    return f"The residuals are {shape} (skewness {skew:z.2f}, excess kurtosis {kurtosis:z.1f}). {ties}"


def polygenic_gain(model: TraitRecord) -> Iterator[str]:
    if (score := model.polygenic) is None:
        return
    if score.heritability is not None:
        yield f"The heritability from {counted(score.variants, 'variant')} is {score.heritability:.2f}."
    if score.used:
        yield (
            f"Allowing for the other chromosomes ({score.method}) multiplies the effective sample size by"
            f" {score.gain:.2f}, as if there were {score.gain * model.n:,.0f} samples."
        )
    else:
        yield "A polygenic score gains nothing for this trait, so it is tested without one."


def _place(label: str) -> str:
    return "" if label == ALL else f" for {label[0].lower() + label[1:] if label[1].islower() else label}"


def _shared_inflation(model: TraitRecord) -> str:
    if model.recommended is None:
        return "The genotypes show that relatedness or structure is a cause."
    if not (model.structure and model.structure.inflation):
        shared = "Inflation under every approach" if len(model.approaches) > 1 else "That"
        return f"{shared} may be polygenic signal, or confounding."
    return "The genotypes show no relatedness or structure to explain it, so it may be polygenic signal."


def _medians(digest: Digest) -> Iterator[str]:
    departures: dict[int, list[str]] = {verdict: [] for verdict in _DIRECTIONS}
    for name in digest.approaches:
        for verdict, named in departures.items():
            # The overall figure if it departs, and else the first stratum that does.
            for label, stratum in digest.calibrations.items():
                if stratum[name].lambda_verdict == verdict:
                    named.append(f"{name} (λ = {stratum[name].lambda_gc:.2f}{_place(label)})")
                    break
    for verdict, named in departures.items():
        if named:
            yield f"{listed(named)} {'is' if len(named) == 1 else 'are'} {_DIRECTIONS[verdict]}."
    if len(departures[1]) == len(digest.approaches):
        yield _shared_inflation(digest.model)
    if not any(departures.values()):
        values = sorted(item.lambda_gc for item in digest.overall.values() if item.lambda_gc is not None)
        span = " to ".join(dict.fromkeys(f"{value:.2f}" for value in (values[0], values[-1])))
        tests = counted(digest.tested, digest.family.unit)
        yield f"No approach is clearly inflated or deflated at the median of {tests} (λ = {span})."
        low, high = digest.overall[digest.focus].lambda_range
        if high > _WIDE_CHANCE:
            yield f"With so few tests, chance alone allows {low:.2f} to {high:.2f}."


def _excess(digest: Digest, name: str) -> str | None:
    """Its largest excess in the tail, unless the focus has much the same."""
    ratios = {
        label: row[name].tail_ratio
        for label, row in digest.calibrations.items()
        if row[name].tail_verdict > 0
        and (name == digest.focus or row[name].in_tail > LEAST_TAIL_DEPARTURE * row[digest.focus].in_tail)
    }
    if not ratios:
        return None
    worst = ALL if ALL in ratios and name == digest.focus else max(ratios, key=ratios.__getitem__)
    return f"{ratios[worst]:,.1f} times the expected number{_place(worst)}"


def _tails(digest: Digest) -> Iterator[str]:
    excesses = {name: text for name in digest.approaches if (text := _excess(digest, name))}
    tail = f"p-values below {digest.tail_p:g}"
    if not excesses and all(item.tail_verdict <= 0 for item in digest.overall.values()):
        yield f"No approach has a clear excess of {tail}."
    if own := excesses.pop(digest.focus, None):
        yield f"{digest.focus} has an excess of {tail} ({own}), from true associations or a poor fit."
    if excesses:
        named = listed(f"{name} ({text})" for name, text in excesses.items())
        yield f"The excess is larger under {named}." if own else f"There are too many {tail} under {named}."
    if light := [name for name, item in digest.overall.items() if item.tail_verdict < 0]:
        yield f"There are too few under {listed(light)}."


def _hits(digest: Digest) -> Iterator[str]:
    hits, unit, focus = digest.hits, digest.family.unit, digest.focus
    if hits.empty:
        yield f"No {unit} is a hit ({digest.family.significance})."
        return
    yield f"{focus} has {counted(len(digest.hits_under(focus)), 'hit')} ({digest.family.significance})."
    if sparse := digest.sparse_hits(focus):
        yield f"Fewer than {FEW_MINOR_ALLELES} minor alleles lie behind {sparse:,} of them."
    if disputed := digest.disputed:
        found, verb = counted(hits["key"].nunique(), "hit"), "appears" if disputed == 1 else "appear"
        yield f"Of {found} under any approach, {disputed:,} {verb} under only some."
    elif len(digest.approaches) > 1:
        yield "Every approach finds the same."
    beyond = digest.unconfirmed["approach"].value_counts(sort=False)
    if extra := [f"{count:,} under {name}" for name, count in beyond.items()]:
        yield f"{focus} does not confirm {listed(extra)}."


def left_out(digests: Sequence[Digest]) -> str:
    """What --mac hides of a trait's tests."""
    digest = max(digests, key=lambda item: item.hidden)
    hidden = len({key for item in digests for key in item.hits.query("not shown")["key"]})
    hits = f", with {counted(hidden, 'hit')} among them" * bool(hidden)
    where = ", overall or in one of the groups compared" * ("minor_group_count" in digest.family.counts)
    among = " of the kept rows" if digest.results.run.max_p is not None else " in all"
    return (
        f"The leads and the plots of single {digest.family.unit}s leave out those with fewer than"
        f" {digest.mac:g} minor alleles{where} ({digest.hidden:,}{among}{hits}), since they can reveal"
        " their carriers' values. The counts and λ include them."
    )


def findings(digest: Digest) -> list[str]:
    """Short paragraphs on one test."""
    if not digest.tested:
        return [f"No {digest.family.unit} could be tested: see the filters, and the results' status column."]
    return [" ".join([*_medians(digest), *_tails(digest)]), " ".join(_hits(digest))]
