"""The real command in a process of its own, held just before its Nth change to the file system."""

import itertools
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

from gwas2stage.cli import main

CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir")

# Forks of one process that has the libraries loaded start ten times faster than new interpreters.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "scipy.special",
        *(f"gwas2stage.commands.{name}" for name in ("scan.command", "sets.command", "merge.command")),
    ]
)


def _child(words, step, since, file_bytes, errors, pipe):
    os.dup2(os.open(errors, os.O_WRONLY), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    steps, begun = itertools.count(), []

    def hold(event, arguments):
        if event in CHANGES and (begun or since in str(arguments[0])):
            begun.append(True)
            if next(steps) == step:
                pipe.send("held")
                pipe.recv()

    sys.addaudithook(hold)
    main(words)


class Run:
    """Steps count from the first change to a path with `since` in it. It is not `held` if it ends first."""

    def __init__(self, *words, step=None, since="gwas2stage-unfinished", file_bytes=None):
        self._errors = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._pipe, other_end = _CONTEXT.Pipe()
        arguments = [*map(str, words), "--quiet"], step, since, file_bytes, self._errors.name, other_end
        self._process = _CONTEXT.Process(target=_child, args=arguments, daemon=True)
        self._process.start()
        other_end.close()
        try:
            self.held = step is not None and bool(self._pipe.recv())
        except EOFError:
            self.held = False

    def finish(self, number=None):
        """Send a signal, if one is given, and let it go on. The exit status and the lines of its errors."""
        if self.held:
            if number:
                os.kill(self._process.pid, number)
            if number != signal.SIGKILL:
                self._pipe.send("go on")
        self._process.join()
        with self._errors:
            lines = Path(self._errors.name).read_text().splitlines()
        return self._process.exitcode, [line for line in lines if not line.startswith("Warning: ")]


def killed(*words, **where):
    """Whether SIGKILL stopped it. If not, it has succeeded."""
    status, errors = Run(*words, **where).finish(signal.SIGKILL)
    assert status in (0, -signal.SIGKILL), errors
    return status != 0


def contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
