import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from gwas2stage.threads import lazy, shared_map


class Meeting:
    def __init__(self, barrier):
        self.barrier, self.calls = barrier, []

    @lazy
    def value(self):
        self.calls.append(1)
        self.barrier.wait(timeout=20)
        return object()


def test_objects_compute_at_the_same_time_and_each_only_once():
    barrier = threading.Barrier(2)
    meetings = [Meeting(barrier), Meeting(barrier)]
    with ThreadPoolExecutor(8) as pool:
        values = list(pool.map(lambda meeting: meeting.value, meetings * 4))
    assert [meeting.calls for meeting in meetings] == [[1], [1]]
    assert values == values[:2] * 4 and values[0] is not values[1]


def test_a_shared_map_keeps_the_order_and_reads_only_a_little_ahead():
    numbers = itertools.count()
    with shared_map(3) as in_order:
        assert list(itertools.islice(in_order(str, numbers), 50)) == list(map(str, range(50)))
    assert next(numbers) < 60
