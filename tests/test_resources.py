"""The CPUs and the memory that a job may use."""

import os
import subprocess
import sys

import pyarrow as pa
import pytest
from threadpoolctl import threadpool_info

from gwas2stage import resources
from tests.support import read_record, succeed


@pytest.fixture
def node(tmp_path, monkeypatch):
    """A node with 64 cores. Gives a function that puts this process in a control group."""
    for name in resources.ALLOCATION_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")

    def join(membership, files):
        (tmp_path / "own").write_text(membership)
        for name, text in files.items():
            (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cgroup" / name).write_text(text + "\n")

    return join


V1, V2 = "4:memory:/job\n2:cpu,cpuacct:/job\n", "0::/slurm/job/step\n"


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        (V2, {"slurm/job/step/cpu.max": "max 100000"}, 64),
        (V2, {"slurm/job/step/cpu.max": "max 100000", "slurm/job/cpu.max": "250000 100000"}, 3),
        (V2, {"cpu.max": "20000 100000"}, 1),
        (V1, {"cpu,cpuacct/job/cpu.cfs_quota_us": "-1", "cpu,cpuacct/job/cpu.cfs_period_us": "100000"}, 64),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_cpu_quotas(node, membership, files, cpus):
    node(membership, files)
    assert resources.allowed_cpus() == cpus


@pytest.mark.parametrize(
    ("variables", "cpus"),
    [
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "16"}, 4),
        ({"SLURM_CPUS_ON_NODE": "2"}, 2),
        ({"NCPUS": "5"}, 5),
        ({"PBS_NUM_PPN": "6"}, 6),
        ({"LSB_DJOB_NUMPROC": "7"}, 7),
        ({"NSLOTS": "200"}, 64),
        ({"NSLOTS": "0", "NCPUS": "many", "PBS_NUM_PPN": ""}, 64),
    ],
)
def test_scheduler_variables(node, monkeypatch, variables, cpus):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert resources.allowed_cpus() == cpus


def test_memory_limits(node, monkeypatch):
    node(V2, {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": "900000000"})
    assert resources.allowed_memory() == 900_000_000
    node(V1, {"memory/job/memory.limit_in_bytes": "800000000"})
    assert resources.allowed_memory() == 800_000_000
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "300")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert resources.allowed_memory() == 600 * 2**20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    assert resources.allowed_memory() == 100 * 2**20


def test_a_run_takes_its_threads_from_the_job_and_states_its_memory_first(study, tmp_path, node, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "10")
    text = succeed("scan", *study.inputs, "--out", tmp_path / "out").stderr
    assert read_record(tmp_path / "out")["resources"]["threads"] == 3
    assert text.index("a peak memory of about") < text.index("may use only 11 MB") < text.index("Done")


def test_the_limit_covers_blas_and_arrow():
    before = pa.cpu_count()
    for threads in (1, 3):
        with resources.thread_limit(threads, threads):
            assert {pool["num_threads"] for pool in threadpool_info()} == {pa.cpu_count()} == {threads}
    assert pa.cpu_count() == before


_AFTER_A_RUN = """
import os, sys
from gwas2stage.cli import main
if sys.argv[1] == "pinned":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
main(sys.argv[2:], standalone_mode=False)
from threadpoolctl import threadpool_info
print(max(pool["num_threads"] for pool in threadpool_info()))
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
@pytest.mark.parametrize(("how", "options"), [("pinned", []), ("free", ["--threads", "1"])])
def test_a_job_with_one_core_starts_no_blas_threads(study, tmp_path, how, options):
    words = [
        sys.executable,
        "-c",
        _AFTER_A_RUN,
        how,
        "scan",
        *study.inputs,
        *options,
        "--out",
        tmp_path / "out",
    ]
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    assert subprocess.run(words, env=environment, capture_output=True, text=True, check=True).stdout == "1\n"
    assert read_record(tmp_path / "out")["resources"]["threads"] == 1
