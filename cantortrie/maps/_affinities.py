"""Each row's chances of picking the others as its neighbour, at one scale or several."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cantortrie._core.compiled import float_kernel, kernel
from cantortrie._measures.dissimilarities import Floats

# An exponential and a logarithm that a kernel's loop can take several at a time.
#
# Numba calls the C library for each value by itself, which would take most of a map's time.

NEGLIGIBLE = -80.0  # Smaller exponents give 0, since floats near the least are slow.
_LN_2 = math.log(2)
_MANTISSA_BITS, _BIAS = 52, 1023
_BITS_OF_HALF_ROOT_2 = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(15, 0, -2))


@kernel
def exp(x: float) -> float:
    """Return e to the power of a number that is at most 0, to about 13 digits."""
    bounded = x if x > NEGLIGIBLE else NEGLIGIBLE
    twos = np.int32(bounded * (1 / _LN_2) - 0.5)
    rest, total = bounded - twos * _LN_2, 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    scale = np.int64(np.int64(twos) + _BIAS << _MANTISSA_BITS).view(np.float64)
    return total * scale if x > NEGLIGIBLE else 0.0


@kernel
def log(x: float) -> float:
    """Return the natural logarithm of a positive float, to about 13 digits."""
    bits = np.float64(x).view(np.int64)
    twos = np.int32(bits - _BITS_OF_HALF_ROOT_2 >> 32) >> _MANTISSA_BITS - 32
    near_one = np.int64(bits - (np.int64(twos) << _MANTISSA_BITS)).view(np.float64)
    ratio, total = (near_one - 1) / (near_one + 1), 0.0
    for coefficient in _LOG_SERIES:
        total = total * (ratio * ratio) + coefficient
    return float(total * ratio + np.int32(twos) * _LN_2)


_ENTROPY_TOLERANCE = 1e-7
_MOST_STEPS = 200
_LONGEST_STEP = 4.0  # In ln β. Far from the answer the entropy is flat, and Newton overshoots.
_TIED = 1e-12  # Squares that differ by less than this share differ by rounding.


def scales(n_rows: int) -> list[float]:
    """Return the perplexities of a multi-scale map, largest first."""
    return [2.0**level for level in range(round(math.log2(n_rows / 2)), 0, -1)]


def without_diagonal(block: Floats, first_row: int) -> Floats:
    """Drop each row's own entry from consecutive rows of a square matrix."""
    return np.asarray(block[off_diagonal(block.shape, first_row)].reshape(len(block), -1))


def off_diagonal(shape: tuple[int, ...], first_row: int) -> NDArray[np.bool_]:
    """Mark all but each row's own entry."""
    return ~np.eye(shape[0], shape[1], first_row, dtype=bool)


def affinities(
    squares: Floats, perplexities: Sequence[float], weights: Floats | None = None
) -> Floats:
    """Return p(j|i) at each perplexity, as an array of shape (perplexities, rows, columns).

    ``weights`` says how many rows each column stands for, and their chances are added up.
    """
    weights = np.ones(squares.shape[1]) if weights is None else weights
    result = np.empty((len(perplexities), *squares.shape))
    _fill_affinities(np.ascontiguousarray(squares), weights, np.array(perplexities, float), result)
    return result


def finite_precisions(squares: Floats, perplexity: float) -> Floats:
    """Return each row's β. Where too many tie for nearest, it reaches just past them."""
    result = np.empty(len(squares))
    _fill_precisions(np.ascontiguousarray(squares), float(perplexity), result)
    return result


@float_kernel
def _fill_affinities(
    squares: Floats, weights: Floats, perplexities: Floats, result: Floats
) -> None:
    gaps = np.empty(squares.shape[1])
    for row in range(len(squares)):
        n_tied, _ = _fill_gaps(squares[row], weights, gaps)
        beta = 1.0
        for level, perplexity in enumerate(perplexities):
            chances = result[level, row]
            if n_tied >= perplexity:
                for j in range(len(gaps)):
                    chances[j] = weights[j] / n_tied if gaps[j] == 0 else 0.0
            else:
                beta = _calibrate(gaps, weights, perplexity, beta, chances)


@float_kernel
def _fill_precisions(squares: Floats, perplexity: float, result: Floats) -> None:
    n = squares.shape[1]
    gaps, chances, weights = np.empty(n), np.empty(n), np.ones(n)
    for row in range(len(squares)):
        n_tied, unit = _fill_gaps(squares[row], weights, gaps)
        wanted = min(max(perplexity, n_tied + 1), n - 0.5)
        result[row] = 1.0 if n_tied == n else _calibrate(gaps, weights, wanted, 1.0, chances) / unit


@float_kernel
def _fill_gaps(squares: Floats, weights: Floats, gaps: Floats) -> tuple[float, float]:
    """Write the squares less their least, over their mean. Return the rows at 0, and that mean."""
    least, n_tied, total = squares.min(), 0.0, 0.0
    for j in range(len(squares)):
        gap = squares[j] - least
        gaps[j] = gap if gap > _TIED * least else 0.0
        n_tied += weights[j] if gaps[j] == 0 else 0.0
        total += gaps[j]
    unit = total / len(gaps) if total else 1.0
    gaps /= unit
    return n_tied, unit


@float_kernel
def _calibrate(
    gaps: Floats, weights: Floats, perplexity: float, beta: float, chances: Floats
) -> float:
    """Find β by bracketed Newton steps on its logarithm, and write the chances."""
    low, high, total = -np.inf, np.inf, 1.0
    for _ in range(_MOST_STEPS):
        total = first = second = 0.0
        for j in range(len(gaps)):
            energy = beta * gaps[j]
            chance = weights[j] * exp(-energy)
            chances[j] = chance
            total += chance
            first += chance * energy
            second += chance * energy * energy if chance else 0.0
        mean = first / total
        excess = math.log(total / perplexity) + mean
        if abs(excess) < _ENTROPY_TOLERANCE:
            break
        at = math.log(beta)
        low, high = (at, high) if excess > 0 else (low, at)
        slope = max(second / total - mean * mean, 1e-300)
        at += min(max(excess / slope, -_LONGEST_STEP), _LONGEST_STEP)
        beta = math.exp(min(at if low < at < high else (low + high) / 2, 690.0))
    chances *= 1 / total
    return beta
