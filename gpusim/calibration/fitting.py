"""A bounded, robust least-squares fit of arch parameters to measured launches.

Parameters and errors are both logarithms. Each round takes the slopes by finite differences, then
makes Gauss-Newton steps for as long as they lower the loss.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

REACH = 3.0
"""A parameter may move by this factor either way."""
UNDETERMINED = 1.5
"""The standard error, as a factor, from which the data do not determine a parameter."""
_STEP = 0.15
"""Large, since a simulation's response to small changes is noise."""
_NOISE = 0.01
"""Repeated measurements differ by this much."""
_OUTLIER = 0.04
"""Beyond this, errors count linearly."""
_STEPS_PER_ROUND = 3


@dataclass(frozen=True)
class Fit:
    """The factor on each parameter that the data determine, and its standard error as a factor."""

    factors: dict[str, float]
    errors: dict[str, float]


def fit(
    residuals: Callable[[Mapping[str, float]], Vector],
    limits: Mapping[str, tuple[float, float]],
    rounds: int,
) -> Fit:
    """Find the factor on each parameter, within its limits, that brings the residuals nearest 0."""
    keys = list(limits)
    low, high = np.log(np.clip([*limits.values()], 1 / REACH, REACH)).reshape(-1, 2).T

    def at(point: Vector) -> Vector:
        return residuals(dict(zip(keys, np.exp(point).tolist(), strict=True)))

    x = np.zeros(len(keys))
    free = list(range(len(keys)))
    r = at(x)
    spread = dict[int, float]()
    for _ in range(rounds):
        slopes = np.zeros((len(r), len(keys)))
        for column in free:
            step = _STEP if x[column] + _STEP <= high[column] else -_STEP
            slopes[:, column] = (at(x + step * np.eye(len(keys))[column]) - r) / step
        if not spread:
            spread = _determined(slopes, r)
            free = list(spread)
        moved = False
        for _ in range(_STEPS_PER_ROUND if free else 0):
            change = np.zeros(len(keys))
            change[free] = _step(slopes[:, free], r, x[free], (low - x)[free], (high - x)[free])
            trials = ((x + share * change, at(x + share * change)) for share in (1, 0.4))
            if (better := next((t for t in trials if _loss(t[1]) < _loss(r)), None)) is None:
                break
            x, r = better
            moved = True
        if not moved:
            break
    factors = {keys[column]: float(np.exp(x[column])) for column in spread}
    return Fit(factors, {keys[column]: float(np.exp(error)) for column, error in spread.items()})


def _loss(residuals: Vector) -> float:
    return float(np.hypot(residuals, _OUTLIER).sum())


def _weights(residuals: Vector) -> Vector:
    """Return the weights that make least squares minimise `_loss`, which outliers sway less."""
    return np.asarray(np.sqrt(_OUTLIER / np.hypot(residuals, _OUTLIER)))


def _scatter(residuals: Vector) -> float:
    return max(float(np.std(residuals * _weights(residuals))), _NOISE)


def _step(slopes: Vector, r: Vector, x: Vector, low: Vector, high: Vector) -> Vector:
    """Return the change that minimises the linearised loss, with a weak pull towards the start."""
    from scipy.optimize import lsq_linear

    change = np.zeros(len(x))
    for _ in range(8):
        expected = r + slopes @ change
        weights = _weights(expected)
        pull = 2 * _scatter(expected) / np.log(REACH)
        matrix = np.vstack([slopes * weights[:, None], pull * np.eye(len(x))])
        change = lsq_linear(matrix, -np.concatenate([r * weights, pull * x]), (low, high + 1e-9)).x
    return change


def _determined(slopes: Vector, r: Vector) -> dict[int, float]:
    """Return standard errors by column, dropping the least certain until the rest are known."""
    columns = list(range(slopes.shape[1]))
    while columns:
        weighted = slopes[:, columns] * _weights(r)[:, None]
        left = r * _weights(r) - weighted @ np.linalg.lstsq(weighted, r * _weights(r))[0]
        scatter = max(float(np.sqrt(left @ left / max(len(r) - len(columns), 1))), _NOISE)
        information = weighted.T @ weighted + 1e-12 * np.eye(len(columns))
        errors = scatter * np.sqrt(np.abs(np.diag(np.linalg.inv(information))))
        if errors.max() < np.log(UNDETERMINED):
            return dict(zip(columns, errors.tolist(), strict=True))
        del columns[int(errors.argmax())]
    return {}


def held_out(names: Sequence[str], share: float) -> list[bool]:
    """Mark an evenly spread share of the rows, in the order of their names and so repeatably."""
    rank = np.argsort(np.argsort(names, kind="stable"))
    return [int((at + 1) * share) > int(at * share) for at in rank.tolist()]
