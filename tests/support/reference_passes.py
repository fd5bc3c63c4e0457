"""Each pass in plain float64 numpy, written from its equations and sharing no kernel with it.

A `*_terms` function gives what each entry adds to its slice's sums, from the entries' slices and
values, their rows in the other modes and their rows in this one. A `*_finish` function gives a
mode's new rows and its summary.
"""

import numpy as np

from tensortide.backends.passes import (
    EStep,
    ImplicitUpdate,
    LeastSquaresUpdate,
    PosteriorUpdate,
    SampledEntries,
)
from tensortide.kernels.losses import BERNOULLI_LOGIT, GAMMA, GAUSSIAN, POISSON
from tensortide.kernels.mttkrp import RUN
from tensortide.kernels.poisson_em import SPREAD
from tensortide.kernels.random import uniform


def loss_at(loss, x, m):
    """f(x, m), its derivative, its Fisher information and its value at an exact fit."""
    if loss == GAUSSIAN:
        return (x - m) ** 2, 2 * (m - x), np.full_like(m, 2), 0
    if loss == BERNOULLI_LOGIT:
        p = 1 / (1 + np.exp(-m))
        return np.logaddexp(0, m) - x * m, p - x, p * (1 - p), 0
    log_x = np.log(np.maximum(x, 1e-300))
    if loss == POISSON:
        return m - x * np.log(m), 1 - x / m, 1 / m, x - x * log_x
    assert loss == GAMMA
    return x / m + np.log(m), (m - x) / m**2, 1 / m**2, 1 + log_x


def least_squares_terms(step, slices, x, others, own):
    return x[:, None] * others.prod(axis=0)


def least_squares_finish(step, sums, own, prior):
    transform, old_inverse, new_inverse, idle = step.plan
    count = len(prior)
    old = prior @ transform + sums[:count] @ old_inverse
    new = own[count:] * idle[0] + sums[count:] @ new_inverse
    rows, inner = np.vstack([old, new]), np.zeros_like(idle)
    inner[0] = (sums * rows).sum(axis=0)
    return rows, np.stack([new.T @ new, old.T @ old, prior.T @ old, inner])


def e_step_terms(step, slices, x, others, own):
    components = step.plan[0] * own * others.prod(axis=0)
    m = components.sum(axis=1)
    return np.column_stack([components * (x / m)[:, None], x * np.log(m) * step.with_logs])


def e_step_finish(step, sums, own, prior):
    _, old_scales, scales, shares = step.plan
    added = sums[:, :-1].sum(axis=1)
    counts = prior + (1 - SPREAD) * sums[:, :-1] + SPREAD * np.outer(added, shares)
    if omega := step.over_relaxation:
        totals = counts.sum(axis=1, keepdims=True)
        old = totals * _normalised(own * old_scales)
        counts = totals * _normalised(counts**2 / ((1 - omega) * counts + omega * old))
    row_logs = added @ np.log((counts / scales).sum(axis=1))
    summary = np.array([*counts.sum(axis=0), row_logs, sums[:, -1].sum()])
    return _normalised(counts / scales), summary


def sampled_terms(step, slices, x, others, own):
    weights = np.zeros(len(x))
    for number in np.unique(slices):
        members = np.flatnonzero(slices == number)
        for run in np.split(members, range(RUN, len(members), RUN)):
            count = min(len(run), int(len(run) * step.share) + 1)
            places = (uniform(step.key, len(run)) + np.arange(count)) * len(run) / count
            weights[run[places.astype(int)]] = len(run) / count
    z = others.prod(axis=0)
    m, which = (z * own).sum(axis=1), int(step.gradient)
    terms = loss_at(step.loss, x, m)[which] - step.less_zero * loss_at(step.loss, 0, m)[which]
    return (weights * terms)[:, None] * (z if step.gradient else 1)


def posterior_terms(step, slices, x, others, own):
    size, width = len(step.mean), (own.shape[1] - 8) // 2
    means, variances = others[..., :size], others[..., width : width + size]
    z, weight = means.prod(axis=0), others[-1, :, 2 * width]
    z_variance = (means**2 + variances).prod(axis=0) - z**2
    m = np.maximum((z * own[:, :size]).sum(axis=1), step.least)
    value, slope, curvature, exact = loss_at(step.loss, x, m)
    h, (r, s) = curvature[:, None], np.tril_indices(size)
    totals = np.ones(len(x)), curvature, 2 * (value - exact)
    vectors = -slope[:, None] * z, h * z_variance, h * z[:, r] * z[:, s]
    return weight[:, None] * np.column_stack([*totals, *vectors])


def posterior_finish(step, sums, own, prior):
    size, width = len(step.mean), (own.shape[1] - 8) // 2
    rows, summary = own.copy(), np.zeros((6 + size, size))
    for row, row_sums, row_prior in zip(rows, sums, prior, strict=True):
        (weight, curvature, deviance), data_pull, z_variance, triangle = np.split(
            row_sums, [3, 3 + size, 3 + 2 * size]
        )
        root, centre, pull = np.split(row_prior, 3)
        lower = np.zeros((size, size))
        lower[np.tril_indices(size)] = triangle
        hessian, past = lower + np.tril(lower, -1).T, np.outer(root, root) * step.correlation
        system, start = hessian + past + np.diag(z_variance + step.shrinkage), row[:size]
        gradient = data_pull + pull - z_variance * start - past @ (start - centre)
        gradient -= step.shrinkage * (start - step.mean)
        move = _newton_step(step.loss, system, gradient, start)
        if step.loss == BERNOULLI_LOGIT:
            move *= min(1, 1.5 * np.sqrt(curvature / (move @ hessian @ move)))

        a, precision, known = start + move, system.diagonal(), step.shrinkage + root**2
        variance = step.noise / precision * (np.arange(size) < step.uncertain)
        row[:size], row[width : width + size] = a, variance
        offset, away = a - step.mean, a - centre
        distance = step.shrinkage @ offset**2 + away @ past @ away - 2 * pull @ away
        totals = (
            weight,
            curvature,
            max(0, deviance + move @ hessian @ move - 2 * move @ data_pull),
            z_variance @ a**2 + (precision - known) @ variance,
            (np.log(precision / known) + known / precision - 1).sum() + distance / step.noise,
        )
        summary[0, :5] += totals
        evidence = precision - step.shrinkage
        by_column = offset, offset**2, evidence / precision, evidence, hessian.diagonal() * a**2
        summary[1:] += np.vstack([*by_column, lower])
    return rows, summary


def _newton_step(loss, system, gradient, start):
    if loss not in (POISSON, GAMMA):
        return np.linalg.solve(system, gradient)
    move = np.zeros(len(start))
    for r in 8 * list(range(len(start))):
        move[r] = max(move[r] + (gradient[r] - system[r] @ move) / system[r, r], -0.75 * start[r])
    return move


def _normalised(rows):
    return rows / rows.sum(axis=1, keepdims=True)


def implicit_terms(step, slices, x, others, own):
    z = others.prod(axis=0)
    blocks = np.arange(z.shape[1]) // 8
    upper = x[:, None, None] * z[:, :, None] * z[:, None] * (blocks[:, None] <= blocks)
    return np.column_stack([upper.reshape(len(z), -1), x[:, None] * z])


def implicit_finish(step, sums, own, prior):
    upper, targets = np.split(sums.reshape(len(sums), -1, len(step.gram)), [-1], axis=1)
    systems = step.gram + np.triu(upper) + np.triu(upper, 1).mT
    rows = np.linalg.solve(systems, targets.mT)[:, :, 0]
    return rows, np.array([np.vdot(rows, targets)])


REFERENCES = {
    ImplicitUpdate: (implicit_terms, implicit_finish),
    LeastSquaresUpdate: (least_squares_terms, least_squares_finish),
    EStep: (e_step_terms, e_step_finish),
    SampledEntries: (sampled_terms, None),
    PosteriorUpdate: (posterior_terms, posterior_finish),
}


def reference_sums(step, entries, mode, rows):
    taken = [factor[entries.cells[:, n]].astype(float) for n, factor in enumerate(rows)]
    own, slices = taken.pop(mode), entries.cells[:, mode]
    terms_of, _ = REFERENCES[type(step)]
    terms = terms_of(step, slices, entries.values.astype(float), np.stack(taken), own)
    sums = np.zeros((len(rows[mode]), terms.shape[1]))
    np.add.at(sums, slices, terms)
    return sums


def reference_update(step, entries, mode, rows, prior):
    """The mode's new rows, and the summary."""
    _, finish = REFERENCES[type(step)]
    sums = reference_sums(step, entries, mode, rows)
    return finish(step, sums, rows[mode].astype(float), prior.astype(float))
