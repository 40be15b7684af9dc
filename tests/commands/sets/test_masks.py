"""Gene-based tests: against REGENIE and their definitions, and the files that define the masks."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests import naive, reference
from tests.commands.support import both_kernels, with_gaps, with_x
from tests.support import assert_same_results, make_study, read_results, read_summary, refusal, succeed

DATA = reference.DIRECTORIES["rare"]
TESTS = ["skat", "burden", "carrier", "skato", "acatv", "acato"]
ONE = ["--pheno-name", "normal", "--approach", "Resid-Adj"]
CUT_OFFS = ["--max-maf", "0.05,1e-2,singleton"]
MASKS = {"M1": ["lof"], "M2": ["lof", "missense"]}


def read(study, name, out="out"):
    return pd.read_csv(study.directory / out / name, sep="\t", dtype={"best_max_maf": str})


def write(study, name, text):
    (study.directory / name).write_text(text)
    return study.directory / name


def annotate(study, columns=("id", "set", "category")):
    text = study.annotations[list(columns)].to_csv(sep="\t", header=False, index=False)
    masks = "".join(f"{name} {','.join(categories)}\n" for name, categories in MASKS.items())
    return ["--anno-file", write(study, "anno.txt", text), "--mask-def", write(study, "masks.txt", masks)]


@pytest.fixture
def exome(tmp_path):
    """Three genes of 20 variants, of which the first affects `normal`. Some minor alleles come second."""
    study, rng = make_study(tmp_path, samples=400, missing=0), np.random.default_rng(2)
    study.genotypes = rng.binomial(2, np.exp(rng.uniform(-7, -3, 60)), (400, 60)).astype(float)
    study.pheno["normal"] += 1.2 * study.genotypes[:, :20].sum(axis=1)
    study.genotypes[:, ::7] = 2 - study.genotypes[:, ::7]
    study.genotypes[rng.random((400, 60)) < 0.01] = study.genotypes[5] = np.nan
    study.annotations = pd.DataFrame({"id": study.bim.id, "set": np.repeat(["A", "B", "C"], 20)}).assign(
        category=rng.choice(["lof", "missense", "synonymous"], 60, p=[0.3, 0.5, 0.2]),
        domain=rng.choice(["kinase domain", "d2"], 60),
        weight=rng.uniform(0.1, 3, 60).round(2),
    )
    return study.write()


def cauchy(p, weights=None):
    return stats.cauchy.sf(np.average(stats.cauchy.isf(np.minimum(p, 0.999)), weights=weights))


def greatest(calls):
    return np.fmax.reduce(calls, axis=1, keepdims=True)


def naive_row(study, chosen, cut_off, weights=None):
    calls = study.genotypes[:, chosen]
    calls = np.where(np.nanmean(calls, axis=0) > 1, 2 - calls, calls)
    counts, frequencies = np.nansum(calls, axis=0), np.nanmean(calls, axis=0) / 2
    kept = counts == 1 if cut_off == "singleton" else (counts > 0) & (frequencies <= float(cut_off))
    if not kept.any():
        return None
    calls, rare = calls[:, kept], counts[kept] <= 10
    given = np.ones(kept.sum()) if weights is None else weights[chosen][kept]
    columns, own = calls[:, ~rare], given[~rare]
    if rare.any():
        own = np.append(own, given[rare].mean())
        columns = np.hstack([columns, greatest(calls[:, rare] * given[rare] / own[-1])])
    columns, design = naive.impute(columns), naive.design_matrix(study.covar)
    frequencies, trait = columns.mean(axis=0) / 2, study.pheno.normal.to_numpy()
    own = stats.beta.pdf(frequencies, 1, 25) if weights is None else own
    null = naive.residuals(trait, design)

    def p(dosages):
        return 2 * stats.norm.sf(np.abs(naive.regress(trait, design, dosages).score_z.to_numpy()))

    return {
        "n_variants": kept.sum(),
        "minor_allele_count": counts[kept].sum(),
        "skat_q": np.sum((own * (null @ columns) * (len(null) - design.shape[1]) / (null @ null)) ** 2),
        "burden_p_value": p(columns @ own[:, None])[0],
        "carrier_p_value": p(naive.impute(greatest(calls)))[0],
        "carrier_beta": naive.regress(trait, design, naive.impute(greatest(calls))).beta[0],
        "acatv_p_value": cauchy(p(columns), own**2 * frequencies * (1 - frequencies)),
    }


def assert_defined(study, table, weights=None, domains=(None,)):
    notes, expected = study.annotations, {}
    for gene in "ABC":
        for domain in domains:
            for mask, categories in MASKS.items():
                chosen = (notes.set == gene) & notes.category.isin(categories)
                chosen = (chosen & (notes.domain == domain) if domain else chosen).to_numpy()
                for cut_off in CUT_OFFS[1].split(","):
                    if chosen.any() and (row := naive_row(study, chosen, cut_off, weights)):
                        expected[gene, domain or "", mask, cut_off] = row
    found = table.fillna({"domain": ""}).set_index(["set", "domain", "mask", "max_maf"])
    assert sorted(found.index) == sorted(expected)
    expected = pd.DataFrame(expected).T.loc[found.index]
    np.testing.assert_allclose(found[expected.columns].astype(float), expected, rtol=1e-6)
    combined = [cauchy(p) for p in table[["skat_p_value", "burden_p_value", "acatv_p_value"]].to_numpy()]
    np.testing.assert_allclose(table.acato_p_value, combined, rtol=1e-6)


def test_agreement_with_regenie(tmp_path):
    files = [
        "--anno-file",
        DATA / "rare.anno",
        "--mask-def",
        DATA / "rare.masks",
        "--set-file",
        DATA / "rare.setlist",
    ]
    options = ["--pheno-name", "y_skew", "--approach", "Resid-Adj", "--max-maf", "singleton,0.001,0.01"]
    succeed("sets", *reference.options("rare", "ols"), *files, *options, "--mac", 1, "--out", tmp_path)
    ours = read_results(tmp_path, "sets").set_index(["set", "mask", "max_maf"])
    theirs = pd.read_csv(DATA / "expected/rare.regenie.tsv.gz", sep="\t").set_index(ours.index.names)
    errors = {}
    for test, part in theirs.groupby("test"):
        found = ours.loc[part.index, f"{test}_neg_log_10_p_value"]
        errors[test] = np.abs(found - part.neg_log_10_p_value).to_numpy() / np.maximum(found.to_numpy(), 1)
    limits = {"carrier": 1e-5, "skat": 0.008, "acatv": 1e-5, "acato": 0.05, "skato": 0.05}
    assert {test: errors[test].max() <= limit for test, limit in limits.items()} == dict.fromkeys(
        limits, True
    )
    assert np.quantile(errors["acato"], 0.9) <= 0.005
    carriers = theirs.query("test == 'carrier'")
    assert sorted(carriers.index) == sorted(ours.index)
    for name in ("beta", "standard_error"):
        np.testing.assert_allclose(ours.loc[carriers.index, f"carrier_{name}"], carriers[name], rtol=1e-5)


@both_kernels
def test_rows_follow_their_definitions(exome, kernel):
    assert_defined(exome, exome.run("sets", *annotate(exome), *CUT_OFFS, *ONE, "--kernel", kernel))


def test_domains_and_weights(exome):
    files = annotate(exome, ["id", "set", "domain", "category", "weight"])
    table = exome.run("sets", *files, "--weights-col", 5, *CUT_OFFS, *ONE)
    assert_defined(exome, table, exome.annotations.weight.to_numpy(), [None, "kinase domain", "d2"])


def test_every_layout_gives_the_same_rows(exome):
    weighted = [*annotate(exome, ["id", "set", "category", "weight"]), *CUT_OFFS, *ONE]
    expected, plain = exome.run("sets", *weighted, "--weights-col", 4), exome.run("sets", *weighted)
    assert "no --weights-col" in (exome.directory / "out/run.log").read_text()
    assert_defined(exome, plain)
    places = "1:" + exome.bim.position.astype(str) + ":G:A"
    genes = (
        exome.annotations.assign(id=places.where(places.index % 2 == 0, exome.bim.id))
        .astype(str)
        .groupby("set")
    )
    kinds = {"var": "id", "anno": "category", "weight": "weight"}
    lines = [
        f"{name} {kind} {' '.join(own[column])}\n" for name, own in genes for kind, column in kinds.items()
    ]
    groups = write(exome, "groups.txt", "".join(lines))
    for option in ("--anno-file", "--set-file"):
        assert_same_results(exome.run("sets", option, groups, *weighted[2:]), expected, 1e-9)
    spreadsheet = "\ufeff# notes\r\n" + exome.annotations.iloc[::-1, :3].to_csv(
        index=False, lineterminator="\r\n"
    )
    assert_same_results(
        exome.run("sets", "--anno-file", write(exome, "a.csv", spreadsheet), *weighted[2:]), plain, 1e-9
    )


def test_a_set_list_chooses_the_variants_and_the_rest_are_null(exome):
    files = [
        *("--anno-file", write(exome, "a.txt", "v1 A lof\nv2 A lof\nv2 B other\nv3 B lof\ngone A lof\n")),
        *("--set-file", write(exome, "s.txt", "A 1 5 v1,v3,v4\nB 1 9 v2,v3\n")),
        *("--mask-def", write(exome, "m.txt", "M1 lof,splice\nM2 NULL\n")),
    ]
    exome.genotypes[0, 1:5] = 1
    table = exome.write().run("sets", *files, *ONE, "--max-maf", 0.5)
    assert table[["set", "mask", "n_variants"]].to_numpy().tolist() == [
        ["A", "M1", 1],
        ["A", "M2", 2],
        ["B", "M1", 1],
    ]
    log = (exome.directory / "out/run.log").read_text()
    assert "1 of 5 annotated variants were not found" in log and "no category 'splice'" in log


def test_mac_is_of_a_mask_s_total(exome):
    options = [*annotate(exome), *CUT_OFFS, *ONE, "--set-tests", "skato,carrier"]
    whole, filtered = exome.run("sets", *options), exome.run("sets", *options, "--mac", 9)
    assert 0 < len(filtered) < len(whole) and "skat_q" not in whole
    assert_same_results(
        *(t.filter(regex="^(?!gene_)") for t in (filtered, whole.query("minor_allele_count >= 9")))
    )


def test_genes_their_hits_and_their_variants(exome):
    options = [*annotate(exome), *CUT_OFFS, *ONE]
    table, genes = exome.run("sets", *options), read(exome, "genes.tsv")
    for gene in genes.itertuples():
        own = table[table.set == gene.set]
        p = own[[f"{test}_p_value" for test in TESTS]].to_numpy()
        np.testing.assert_allclose([gene.p_value, *own.gene_p_value], cauchy(p.ravel()), rtol=1e-6)
        best = np.argmin(list(map(cauchy, p)))
        assert (gene.best_mask, gene.best_max_maf) == (own["mask"].iloc[best], own.max_maf.iloc[best])
        assert p[best, TESTS.index(gene.best_test)] == pytest.approx(p[best].min(), rel=1e-4)
    assert list(genes.significant) == list(genes.p_value < 0.05 / 3) == [True, False, False]
    assert list(read(exome, "hits.tsv").set) == ["A"]
    summary = read_summary(exome.directory / "out")
    assert summary.loc[0, ["test", "n_tested", "n_hits"]].tolist() == ["gene", 3, 1]
    assert summary.n_tested[1:].tolist() == np.repeat(table.groupby("mask").size(), 6).tolist()

    variants = read(exome, "gene_variants.tsv").set_index("id")
    assert set(variants.set) == {"A"} and len(variants) == table.n_variants[table.set == "A"].max()
    assert list(variants.annotation) == list(exome.annotations.set_index("id").category[variants.index])
    single = exome.scan(*ONE).set_index("id").loc[variants.index]
    swapped = single.effect_allele_frequency > 0.5
    assert swapped.any() and list(variants.effect_allele) == list(np.where(swapped, "G", "A"))
    np.testing.assert_allclose(variants.beta, np.where(swapped, -1, 1) * single.beta, rtol=1e-5)
    np.testing.assert_allclose(variants.p_value, single.score_p_value, rtol=1e-5)
    for name in variants.minor_allele_count.agg(["idxmin", "idxmax"]):
        lacking = exome.run("sets", *options, "--exclude", write(exome, "exclude.txt", name))
        assert lacking.gene_p_value[0] == pytest.approx(variants.p_value_without[name], rel=1e-6, abs=0)


def test_shards_and_saved_mixed_models_change_nothing_on_x(exome):
    with_gaps(with_x(exome)[0]).covar["home"] = [f"h{person // 3}" for person in range(400)]
    model = ["--covar-name", "age,pc", "--random-effect", "home", "--approach", "Resid-Unadj,recommended"]
    options, null, out = (
        [*annotate(exome.write()), *CUT_OFFS],
        exome.directory / "null",
        exome.directory / "shards",
    )
    whole = exome.run("sets", *options, *model)
    succeed("fit", *exome.inputs, *model, "--out", null)
    for shard in ("1/2", "2/2"):
        succeed(
            "sets",
            "--bfile",
            exome.prefix,
            "--null",
            null,
            *options,
            "--shard",
            shard,
            "--chunk-size",
            1,
            "--out",
            out,
        )
    succeed("merge", out)
    assert_same_results(read_results(out, "sets"), whole, 1e-5)
    assert set(whole.chromosome) == {"1", "X"}
    for name in ("genes.tsv", "gene_variants.tsv", "hits.tsv"):
        assert_same_results(read(exome, name, "shards"), read(exome, name), 1e-5)
    variants = read(exome, "gene_variants.tsv")
    single = variants.merge(exome.scan(*model), on=["trait", "approach", "id"])
    np.testing.assert_allclose(single.p_value_x, single.score_p_value, rtol=1e-3)


def test_windows_with_several_cut_offs_give_each_one_s_rows(exome):
    both = exome.run("sets", "--window", 3000, "--max-maf", "0.05,0.01", *ONE)
    alone = exome.run("sets", "--window", 3000, *ONE)
    assert_same_results(both.query("max_maf == '0.01'")[alone.columns], alone, 1e-9)


def test_a_run_without_a_row_has_empty_tables(exome):
    assert exome.run("sets", *annotate(exome), *ONE, "--mac", 1000).empty
    assert read(exome, "genes.tsv").empty and read(exome, "gene_variants.tsv").empty


@pytest.mark.parametrize(
    ("annotations", "masks", "options", "cause"),
    [
        ("1:5:A:G A lof\n", "M lof", [], "IDs such as '1:5:A:G', and they have 'v0'"),
        ("v0 A lof\n" + "".join(f"x{j} A lof\n" for j in range(99)), "M lof", [], "only 1 of its 100"),
        ("v1 A lof\nv2 A\n", "M lof", [], "line 2: 2 columns, where line 1 has 3"),
        ("v1 A lof\nv1 A lof\nv1 A missense\n", "M lof", [], "line 3: 'v1' is in 'A' already"),
        ("v1 A lof 1\nv2 A lof -1\n", "M lof", ["--weights-col", 4], "line 2: a weight must be"),
        ("v1 A lof\n", "M lof", ["--weights-col", 4], "line 1: 3 columns"),
        ("v1 A lof\nv2 A LoF\n", "M lof", [], "line 2: the category 'LoF' is spelt 'lof' in"),
        ("v1 A stop\n", "M lof", [], "no category 'lof', but has 'stop'"),
        ("v1 A lof\n", "M lof\nN\n", [], "line 2: a mask's name must be followed"),
        ("v1 A lof\n", "M lof\nM missense\n", [], "line 2: the mask 'M' is defined twice"),
        ("A var v1 v2\n", "M lof", [], "has no anno line"),
        ("# none\n", "M lof", [], "no annotations"),
    ],
    ids=range(12),
)
def test_bad_files(study, annotations, masks, options, cause):
    files = ["--anno-file", write(study, "a.txt", annotations), "--mask-def", write(study, "m.txt", masks)]
    assert cause in refusal("sets", *study.inputs, *files, *options, *ONE, "--out", study.directory / "out")
