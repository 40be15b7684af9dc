"""The loop that `scan` and `sets` share: compute one chunk while the one before is written."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from gwas2stage.engine.job import Chunk, Job, chunks_after
from gwas2stage.engine.sink import Sink
from gwas2stage.progress import Progress


def run_job(job: Job, sink: Sink, done: int, threads: int, progress: Progress) -> None:
    """Send the sink every chunk after the first `done` variants or sets."""
    computing = deque[tuple[Chunk, list[Future[int]]]]()
    writing: list[Future[int]] = []

    def finish(futures: list[Future[int]]) -> None:
        for future in futures:  # In order, since Ctrl-C inside `as_completed` can break the pool's threads.
            progress.advance(future.result())

    def write_oldest() -> list[Future[int]]:
        finish(writing)
        sink.save_if_due()
        chunk, futures = computing.popleft()
        finish(futures)
        return [pool.submit(task) for task in sink.tasks(chunk)]

    with sink, ThreadPoolExecutor(threads) as pool:
        try:
            for chunk in chunks_after(job, done):
                # A chunk is queued before the last one ends, so that no thread ever waits for another.
                computing.append((chunk, [pool.submit(task) for task in chunk.tasks()]))
                if len(computing) > 1:
                    writing = write_oldest()
                if threads == 1:  # Reading the next records meanwhile would take a second core.
                    for future in *writing, *computing[0][1]:
                        future.result()
            finish(write_oldest() if computing else [])
            sink.save_if_due()
        finally:
            pool.shutdown(cancel_futures=True)
