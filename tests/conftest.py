import pytest

pytest.register_assert_rewrite("tests.naive", "tests.support")

from tests.support import make_study  # noqa: E402


@pytest.fixture
def study(tmp_path):
    return make_study(tmp_path)
