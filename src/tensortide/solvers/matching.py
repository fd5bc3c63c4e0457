"""Matching components to columns, so that a pattern keeps its index from batch to batch."""

import numpy as np


def match_components(similarity: np.ndarray) -> np.ndarray:
    """For each row a column of its own, from similarities of 0 to 1.

    The most similar pairs choose first, so a clear match is never given up for two vague ones.
    There must be at least as many columns as rows.
    """
    rows, columns = similarity.shape
    # Coarse scores tie exactly where rounding would otherwise decide; staying in place then wins.
    scores = similarity.round(2) + 0.005 * np.eye(rows, columns)
    matches = np.empty(rows, np.intp)
    for _ in range(rows):
        row, column = divmod(int(scores.argmax()), columns)
        matches[row] = column
        scores[row] = scores[:, column] = -1
    return matches
