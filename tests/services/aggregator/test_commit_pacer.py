import pytest

from tensortide_services.aggregator.commit_pacer import CommitPacer


def commit_times(commit_seconds, arrivals):
    """When commits end, if each batch takes a second to learn."""
    now, times, arrivals = 0.0, [], list(arrivals)
    pacer = CommitPacer(lambda: now)
    while arrivals or pacer.batches:
        if has_batch := bool(arrivals) and arrivals[0] <= now:
            arrivals.pop(0)
            pacer.note_batch()
        now += 1 if has_batch else 1 / 64
        if pacer.batches and pacer.is_due(has_batch):
            with pacer.committing():
                now += commit_seconds
            times.append(now)
    return times


def test_windows_that_come_far_apart_are_committed_at_once():
    assert commit_times(0.5, [0, 10, 20]) == pytest.approx([1.5, 11.5, 21.5], abs=0.1)


@pytest.mark.parametrize(("seconds", "windows"), [(0.01, 1), (0.25, 5), (4, 10)])
def test_a_backlog_shares_commits_by_what_they_cost(seconds, windows):
    times = commit_times(seconds, [0] * 31)
    assert len(times) == 1 + 30 // windows


def test_costly_commits_take_a_third_of_the_time_at_most():
    times = commit_times(2, range(0, 120, 4))
    assert 10 < len(times) <= times[-1] / 6 + 1
