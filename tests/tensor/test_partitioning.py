import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensortide.kernels.balancing import gtp, mtp
from tensortide.tensor.entries import Block
from tensortide.tensor.partitioning import partition


def block_of(counts):
    stops = np.cumsum(counts)
    return Block(np.arange(len(counts)), stops - counts, stops, None, None)


def test_gtp_gives_the_crossing_slice_to_the_nearer_side():
    assert gtp(np.array([4, 4, 3, 9, 5, 5]), 3).tolist() == [0, 0, 0, 1, 2, 2]
    assert gtp(np.array([8, 7, 3, 6, 3, 3]), 3).tolist() == [0, 1, 1, 2, 2, 2]


def test_mtp_gives_the_heaviest_slice_to_the_lightest_partition():
    assert mtp(np.array([1, 9, 4, 5, 2]), 2).tolist() == [1, 0, 1, 1, 0]


@given(
    st.lists(st.integers(1, 20) | st.integers(1, 5000), min_size=1),
    st.integers(1, 20),
    st.sampled_from(["gtp", "mtp"]),
)
def test_every_entry_is_in_one_part_under_its_own_slice(counts, partitions, method):
    parts = partition(block_of(counts), partitions, method)
    assert len(parts) == partitions
    seen = [[] for _ in range(sum(counts))]
    for part in parts:
        assert (part.whole.stops - part.whole.starts).tolist() == [
            counts[i] for i in part.whole.slices
        ]
        for block in part:
            assert (np.diff(block.slices) >= 0).all()
            for i, start, stop in zip(*block[:3], strict=True):
                for entry in range(start, stop):
                    seen[entry].append(i)
    assert seen == [[i] for i in np.repeat(np.arange(len(counts)), counts)]


@pytest.mark.parametrize("partitions", [2, 5, 16])
@pytest.mark.parametrize("counts", [[10**6], [10**6, *[3] * 1000], [10**5] * 3])
def test_heavy_slices_are_split_to_an_even_share(counts, partitions):
    sizes = [part.size for part in partition(block_of(counts), partitions, "mtp")]
    assert max(sizes) <= 1.13 * sum(counts) / partitions
