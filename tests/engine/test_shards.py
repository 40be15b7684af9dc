"""--shard and merge."""

import pytest

import gwas2stage
from tests import formats
from tests.interrupt import contents, killed
from tests.runs import SCAN, SETS, assert_same_run, looks_finished, with_x
from tests.support import make_study, needs, plink2, read_record, refusal, succeed

ONE = ["--approach", "RN-Resid-Adj"]


def run_shards(words, out, total, numbers=None):
    for number in numbers or range(total, 0, -1):
        succeed(*words, "--out", out, "--shard", f"{number}/{total}")


@pytest.mark.parametrize("command", [SCAN, SETS], ids=["scan", "sets"])
def test_merged_shards_equal_one_run_and_keep_their_files(study, tmp_path, command):
    words, out = [*command, *with_x(study).inputs, "--maf", 0.05], tmp_path / "out"
    run_shards([*words, "--chunk-size", 7], out, 3)
    assert not looks_finished(out)
    parts = {path.name: (path.stat().st_ino, path.read_bytes()) for path in out.rglob("*.parquet")}
    succeed("merge", out)
    assert parts == {path.name: (path.stat().st_ino, path.read_bytes()) for path in out.rglob("*.parquet")}
    succeed(*words, "--out", tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")
    assert "already merged" in succeed("merge", out).stderr


@pytest.mark.parametrize("command", [SCAN, SETS], ids=["scan", "sets"])
def test_more_shards_than_variants(tmp_path, command):
    words = [*command, *make_study(tmp_path, variants=3).inputs, *ONE]
    run_shards(words, tmp_path / "out", 7)
    gwas2stage.merge(tmp_path / "out", quiet=True)
    succeed(*words, "--out", tmp_path / "whole")
    assert_same_run(tmp_path / "out", tmp_path / "whole")


def test_shards_are_balanced_over_the_variants_that_pass(study, tmp_path):
    run_shards(["scan", *study.inputs, *ONE, "--region", "1:1-4000"], tmp_path / "out", 4)
    parts = gwas2stage.merge(tmp_path / "out", quiet=True).parts("normal")
    assert [part.stem.split("-")[-1].lstrip("0") for part in parts] == ["6"] * 4


@needs("plink2")
@needs("bcftools")
def test_shards_of_an_indexed_vcf(study, tmp_path):
    plink2("--bfile", with_x(study).prefix, "--export", "vcf", "id-paste=iid", "--out", tmp_path / "text")
    words = ["scan", "--vcf", formats.compress(tmp_path / "text.vcf", index="tbi"), *study.tables, *ONE]
    run_shards([*words, "--threads", 1], tmp_path / "out", 3)
    succeed("merge", tmp_path / "out")
    succeed(*words, "--out", tmp_path / "whole", "--threads", 1)
    assert_same_run(tmp_path / "out", tmp_path / "whole")
    assert list(read_record(tmp_path / "out")["chromosome_x_null_models"]) == ["normal", "skewed"]


def test_merge_lists_every_shard_to_run_again(study, tmp_path):
    words, out = ["scan", *study.inputs, *ONE], tmp_path / "out"
    run_shards(words, out, 9, [1, 7, 8, 9])
    assert killed(*words, "--out", out, "--shard", "5/9", "--chunk-size", 1, step=12)
    run_shards([*words, "--maf", 0.1, "--overwrite"], out, 9, [6])
    min(out.rglob("part-*-000008-*")).unlink()
    before = contents(out)
    assert refusal("merge", out).endswith(
        "run shards 2-6,8 of 9 again"
        " (2-4 missing; 5,8 unfinished; 6 run with other inputs, options or null models)"
    )
    assert contents(out) == before and not looks_finished(out)
    run_shards([*words, "--overwrite"], out, 9, [6])
    run_shards([*words, "--resume"], out, 9, [2, 3, 4, 5, 8])
    succeed("merge", out)
    succeed(*words, "--out", tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")


def test_merge_refuses_a_shard_with_another_null_model(study, tmp_path):
    words = ["scan", "--bfile", study.prefix, "--null", tmp_path / "null.zip"]
    for numbers, offset in ([1, 3], 0.5), ([2], 0.375):
        succeed("fit", *study.inputs, "--rank-offset", offset, "--out", tmp_path / "null.zip", "--overwrite")
        run_shards([*words, "--overwrite"], tmp_path / "out", 3, numbers)
    assert "run shards 2 of 3 again (2 run with other" in refusal("merge", tmp_path / "out")


def test_merge_refuses_what_holds_no_shards(study, tmp_path):
    assert "holds no shards" in refusal("merge", tmp_path / "absent")
    assert "holds no shards" in refusal("merge", tmp_path)
    assert "is a file" in refusal("merge", tmp_path / "pheno.tsv")


def test_runs_with_different_numbers_of_shards_keep_apart(study, tmp_path):
    words, out = ["scan", *study.inputs, *ONE, "--chunk-size", 10], tmp_path / "out"
    run_shards(words, out, 3, [2])
    run_shards([*words, "--overwrite"], out, 2, [2])
    run_shards([*words, "--overwrite"], out, 3, [1, 3])
    assert "begun in 2 shards" in refusal("merge", out)
    succeed("merge", out, "--overwrite")
    succeed(*words, "--out", tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")


def test_a_shard_may_read_its_own_copy_of_the_files(study, tmp_path):
    run_shards(["scan", *study.inputs, *ONE], tmp_path / "out", 2, [1])
    run_shards(
        ["scan", *make_study(tmp_path / "copy").inputs, *ONE, "--threads", 1], tmp_path / "out", 2, [2]
    )
    succeed("merge", tmp_path / "out")
    assert read_record(tmp_path / "out")["resources"]["shards"] == 2


def test_merge_replaces_a_result_only_when_asked(study, tmp_path):
    words, out = ["scan", *study.inputs, *ONE], tmp_path / "out"
    succeed(*words, "--maf", 0.3, "--out", tmp_path / "old")
    run_shards(words, out, 2)
    for path in (tmp_path / "old").iterdir():
        path.rename(out / path.name)
    assert "add --overwrite" in refusal("merge", out)
    assert "add --overwrite" in refusal(*words, "--out", out, "--shard", "1/2")
    succeed("merge", out, "--overwrite")
    succeed(*words, "--out", tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")


@pytest.mark.parametrize("shard", ["0/3", "4/3", "/3", "1/0", "2", "1/1000000"])
def test_impossible_shards_are_refused(study, tmp_path, shard):
    assert "I/N" in refusal("scan", *study.inputs, "--out", tmp_path / "out", "--shard", shard, status=2)
