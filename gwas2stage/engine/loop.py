"""The loop that `scan` and `sets` share: compute one chunk while the one before is written."""

from concurrent.futures import Future, ThreadPoolExecutor, as_completed

from gwas2stage.engine.job import Job, chunks_after
from gwas2stage.engine.sink import Sink
from gwas2stage.progress import Progress


def run_job(job: Job, sink: Sink, done: int, threads: int, progress: Progress) -> None:
    """Send the sink every chunk after the first `done` variants or sets."""
    chunks = chunks_after(job, done)
    # Saving waits for the disk, so it has a thread of its own.
    saving: Future[None] | None = None
    with ThreadPoolExecutor(threads) as pool, ThreadPoolExecutor(1) as saver:
        try:
            computed, chunk = None, next(chunks, None)
            while computed or chunk:
                # The long tasks go first, so that the threads finish together.
                tasks = [*(sink.tasks(computed) if computed else ()), *(chunk.tasks() if chunk else ())]
                futures = [pool.submit(task) for task in tasks]
                del tasks
                computed = chunk
                if threads > 1:  # Reading the next records meanwhile takes a second core.
                    chunk = next(chunks, None)
                for future in as_completed(futures):
                    progress.advance(future.result())
                if threads == 1:
                    chunk = next(chunks, None)
                if sink.must_save or not saving or saving.done():
                    if saving:
                        saving.result()
                    saving = saver.submit(sink.saving_task())
            if saving:
                saving.result()
        except BaseException as error:
            pool.shutdown(cancel_futures=True)
            sink.abandon(error)
            raise
