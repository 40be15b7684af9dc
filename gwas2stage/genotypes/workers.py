"""Processes for a library that holds the GIL.

`multiprocessing` either forks a threaded process or runs the caller's script again, so these are fresh
interpreters. Each serves one thread at a time, and leaves when its parent's pipe closes.
"""

import mmap
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Concatenate, ParamSpec, TypeVar

SHARED_BYTES = 2**25  # Only the pages in use take memory.

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class WorkerError(Exception):
    """A call failed, or its process died."""


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("gwas2stage")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Worker:
    """A worker runs functions in a process of its own, where a crash on a damaged file does no harm."""

    def __init__(self) -> None:
        # A file for a library to open as /dev/fd/N, with the same N in both processes.
        self.scratch = os.fdopen(_anonymous_file(), "wb")
        descriptor = _anonymous_file()
        try:
            os.ftruncate(descriptor, SHARED_BYTES)
            self.shared = mmap.mmap(descriptor, SHARED_BYTES)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(descriptor)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[descriptor, self.scratch.fileno()],
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Out of Ctrl-C's reach: the parent decides.
            )
        finally:
            os.close(descriptor)

    def call(
        self,
        function: Callable[Concatenate[mmap.mmap, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        """Run a module's function in the worker. It is given the shared memory first."""
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(pickle.dumps((function, arguments, keywords)))
            self._process.stdin.flush()
            result, failure = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            cause = f"was stopped by signal {-status}" if status < 0 else f"ended with status {status}"
            raise WorkerError(f"the process that decodes it {cause}") from None
        if failure:
            raise WorkerError(failure)
        return result

    def stop(self) -> None:
        with suppress(OSError), self.scratch, self._process:
            self._process.kill()


# Shared by all open files, so that there are never more workers than threads.
_idle: list[Worker] = []


def warm_up(count: int) -> None:
    """Let workers start while the caller does something else."""
    _idle[:0] = [Worker() for _ in range(count - len(_idle))]


@contextmanager
def borrowed() -> Iterator[Worker]:
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker()
    try:
        yield worker
    except BaseException:
        worker.stop()  # It may be in the middle of a call.
        raise
    _idle.append(worker)


def stop_idle() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().stop()


def _serve(descriptor: int) -> None:
    shared = mmap.mmap(descriptor, SHARED_BYTES)
    with os.fdopen(os.dup(1), "wb") as answers, suppress(EOFError):
        os.dup2(2, 1)  # A library that prints must not garble the answers.
        while True:
            function, arguments, keywords = pickle.load(sys.stdin.buffer)
            result = failure = None
            try:
                result = function(shared, *arguments, **keywords)
            except Exception as error:
                failure = " ".join(str(error).split()) or type(error).__name__
            pickle.dump((result, failure), answers)
            answers.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
