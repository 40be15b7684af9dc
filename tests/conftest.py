import os

import pytest

# The tests run in several processes, and BLAS's idle threads would spin on the others' cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
pytest.register_assert_rewrite("tests.naive", "tests.support")

from tests.support import make_study  # noqa: E402


@pytest.fixture
def study(tmp_path):
    return make_study(tmp_path)
