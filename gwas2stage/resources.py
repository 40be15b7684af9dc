"""What this job may use: CPUs and memory."""

import math
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_CPU_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
    "NSLOTS",
)
ALLOCATION_VARIABLES = (*_CPU_VARIABLES, "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU")
_CGROUP_ROOT, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, in both versions of the hierarchy."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(name.lstrip("/"))
                yield from (_CGROUP_ROOT / controllers / level for level in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in control files, or none where a file is absent or says that there is no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (group / name).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


def _variable(name: str) -> int:
    """Zero, which is no limit, where it is unset or is not a count."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def allowed_cpus() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups("cpu"):
        if quota := _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            limits.append(math.ceil(quota[0] / quota[1]))
    limits += map(_variable, _CPU_VARIABLES)
    return min(limit for limit in limits if limit > 0)


def allowed_memory() -> int:
    """Bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _cgroups("memory"):
        limits += _numbers(group, "memory.max") + _numbers(group, "memory.limit_in_bytes")
    limits.append(_variable("SLURM_MEM_PER_NODE") * 2**20)
    limits.append(_variable("SLURM_MEM_PER_CPU") * _variable("SLURM_CPUS_ON_NODE") * 2**20)
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def peak_memory() -> int:
    """The most resident bytes that this process has held so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def format_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{math.ceil(count / 1e6)} MB"


@contextmanager
def thread_limit(threads: int, blas_threads: int = 1) -> Iterator[None]:
    """Cap Arrow and BLAS. Most work runs in our own threads, where BLAS must keep to one."""
    import pyarrow as pa
    import scipy.special  # noqa: F401  It loads SciPy's own BLAS, which must be there to be capped.
    from threadpoolctl import threadpool_limits

    before = pa.cpu_count()
    pa.set_cpu_count(threads)
    try:
        with threadpool_limits(blas_threads):
            yield
    finally:
        pa.set_cpu_count(before)
