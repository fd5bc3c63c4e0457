import numpy as np
import pytest

from tensortide.ranking.softmax import Choices, updated

USERS, OPTIONS = 100, 10


def weight_after(truths):
    """Of one feature, after a lesson drawn by each of these weights."""
    rng, blend = np.random.default_rng(0), None
    for truth in truths:
        feature = rng.standard_normal((USERS, OPTIONS), np.float32)
        chosen = np.eye(OPTIONS, dtype="f4")[
            (truth * feature + rng.gumbel(size=feature.shape)).argmax(1)
        ]
        bounds, offsets = OPTIONS * np.arange(USERS + 1), np.zeros(feature.size, np.float32)
        choices = Choices(bounds, feature.reshape(1, -1), offsets, chosen.ravel())
        blend = updated(blend, np.zeros(1), choices)
    return blend[0, 0]


def test_one_freak_window_barely_moves_the_weights():
    assert weight_after([1] * 20 + [-3]) == pytest.approx(weight_after([1] * 20), abs=0.05)


def test_a_lasting_change_is_followed():
    assert weight_after([1] * 20 + [-1] * 20) == pytest.approx(-1, abs=0.2)
