import gc
import os

import pytest

# The tests run in several processes, and BLAS's idle threads would spin on the others' cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
pytest.register_assert_rewrite("tests.naive", "tests.support")

from tests.support import make_study  # noqa: E402


def pytest_collection_modifyitems(items):
    """The manual's examples are the longest tests, and one that began last would finish alone."""
    items.sort(key=lambda item: item.path.name != "test_docs.py")
    gc.freeze()  # The libraries are loaded by now, and the collector need not walk their objects again.


@pytest.fixture
def study(tmp_path):
    return make_study(tmp_path)
