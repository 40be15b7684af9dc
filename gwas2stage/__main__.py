import gc

from gwas2stage.cli import main


def run() -> None:
    """The command as a process of its own."""
    # The libraries make millions of lasting objects, which the collector would walk at start and at exit.
    gc.set_threshold(50_000)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
