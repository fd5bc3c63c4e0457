"""Learning the weights of a softmax from a stream of choices, by Newton steps.

Earlier choices stay as a quadratic around the weights that they led to, which fades as more come.
"""

from typing import NamedTuple

import numpy as np

_REMEMBERED_CHOICES = 600
# The choices of one window share its accidents, so however many they are, earlier ones still count.
_LEAST_KEPT = 0.7
_PULL_TO_PRIOR = 1.0
_MOST_STEPS, _MOST_HALVINGS = 4, 8
# Per choice. Below this gain the loss is close to its quadratic, and one step is enough.
_SMALL_GAIN = 0.25
_ROUNDING = 1e-5
# The squared distance, in standard errors and for each weight, up to which a lesson counts in full.
_USUAL_MOVE = 0.2
_UNSETTLED = 0.35
# The share of what was chosen that counts in full, and the log of how much less the rest can count.
_STRESSED_SHARE = 0.35
_LEAST_STRESS = 5.0
_STRESS_GAIN = 2.0


class Choices(NamedTuple):
    """Choice i is among the one or more options from bounds[i] to bounds[i + 1]."""

    bounds: np.ndarray
    features: np.ndarray
    """float32 (features, options)."""
    offsets: np.ndarray
    """Added to the scores."""
    chosen: np.ndarray
    """Each option's share of its choice. A choice whose shares are all zero teaches nothing."""

    def probabilities(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each option's score and probability, and the log of each choice's sum of exponentials."""
        scores, sizes = (
            weights.astype(np.float32) @ self.features + self.offsets,
            np.diff(self.bounds),
        )
        highest = np.maximum.reduceat(scores, self.bounds[:-1])
        # Smaller numbers would be subnormal in the Hessian's products, and slow.
        shares = np.exp(np.maximum(scores - highest.repeat(sizes), -30))
        totals = np.add.reduceat(shares, self.bounds[:-1])
        return scores, shares / totals.repeat(sizes), highest + np.log(totals)

    def stressing_the_best(self, weights: np.ndarray) -> "Choices":
        """The same lesson, `stressed` by these weights' probabilities.

        An offset must be the log of how many like options one stands for.
        """
        scores, _, normalisers = self.probabilities(weights)
        logs = scores - normalisers.repeat(np.diff(self.bounds)) - self.offsets
        stress, chosen = stressed(logs, self.chosen)
        return self._replace(offsets=self.offsets + stress, chosen=chosen)


def stressed(logs: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and shares that make a lesson mostly about the options near the top of a ranking.

    An option counts, whether chosen or not, in proportion to its probability, up to a cap. `logs`
    has the probabilities' logarithms.
    """
    if not len(taken := chosen.nonzero()[0]):
        return np.zeros_like(logs), chosen
    ranked = taken[logs[taken].argsort()]
    below = chosen[ranked].cumsum()
    cap = logs[ranked[below.searchsorted((1 - _STRESSED_SHARE) * below[-1])]]
    stress = np.clip(logs - cap, -_LEAST_STRESS, 0)
    return stress, chosen * np.exp(stress) * _STRESS_GAIN


def updated(blend: np.ndarray | None, prior: np.ndarray, choices: Choices) -> np.ndarray:
    """A blend is its weights and then the rows of their precision. None has learnt nothing."""
    bounds, features, _, chosen = choices
    count, starts = len(prior), bounds[:-1]
    blend = np.vstack([prior, np.zeros((count, count))]) if blend is None else blend
    masses = np.add.reduceat(chosen, starts)
    if not (total := float(masses.sum())):
        return blend
    fading = max(np.exp(-total / _REMEMBERED_CHOICES), _LEAST_KEPT)
    past = blend[1:] * fading
    # What fading takes from the pull to the prior is put back, so no direction goes unheld.
    pull = _PULL_TO_PRIOR * (1 - fading * bool(past.any()))
    precision = past + pull * np.eye(count)
    centre = np.linalg.solve(precision, past @ blend[0] + pull * prior)
    observed, spread = features @ chosen, masses.repeat(np.diff(bounds))

    def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
        _, probabilities, normalisers = choices.probabilities(weights)
        loss = normalisers.astype(float) @ masses - weights @ observed
        return loss + (weights - centre) @ precision @ (weights - centre) / 2, probabilities

    weights = centre
    loss, probabilities = evaluate(weights)
    for _ in range(_MOST_STEPS):
        weighted = features * (probabilities * spread)
        sums = np.add.reduceat(weighted, starts, axis=1).astype(float)
        moments = weighted @ features.T
        curvature = precision + moments - sums / np.maximum(masses, 1e-9) @ sums.T
        # Rounding can leave a direction in which nothing varies slightly negative.
        curvature = (curvature + curvature.T) / 2 + np.diag(_ROUNDING * moments.diagonal())
        gradient = sums.sum(axis=1) - observed + precision @ (weights - centre)
        step, before = np.linalg.solve(curvature, gradient), loss
        for _ in range(_MOST_HALVINGS):
            if (trial := evaluate(weights - step))[0] <= loss:
                weights, (loss, probabilities) = weights - step, trial
                break
            step /= 2
        if before - loss < _SMALL_GAIN * total + 1:
            break
    # A freak window counts the less, the further it would move weights that others have settled.
    # It also unsettles them, so that a lasting change soon wins.
    moved, evidence = weights - centre, precision - _PULL_TO_PRIOR * np.eye(count)
    if (surprise := moved @ evidence @ moved / (_USUAL_MOVE * count)) > 1:
        push, added = curvature @ moved / surprise, (curvature - precision) / surprise
        curvature = precision + added - _UNSETTLED * (1 - 1 / surprise) * evidence
        weights = centre + np.linalg.solve(curvature, push)
    return np.vstack([weights, curvature])
