"""Affinities: the probability p(j|i) that row i picks row j as its neighbour.

p(j|i) is proportional to exp(−βᵢ D²ᵢⱼ). Each row's precision βᵢ is chosen so that its perplexity,
the exponential of the entropy of p(·|i), has a given value. The perplexity is thus an effective
number of neighbours, and each perplexity is one *scale* of a multi-scale map.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cantortrie._core.compiled import Floats, float_kernel, kernel
from cantortrie._core.jobs import Workers, spans
from cantortrie._measures.dissimilarities import Dissimilarities

Floats32 = NDArray[np.float32]

# A block's affinities are held in double precision at every scale, so blocks are small.
_DENSE_BLOCK_ROWS = 64

# Sampled affinities. Larger values are closer to the dense affinities, and cost time and memory.
# `large` in tests/benchmarks/maps.py measures the maps that they give.
_N_NEAREST = 48  # Each row keeps this many nearest rows exactly.
_N_SAMPLED = 2048  # Its far rows come from a random sample of this size,
_STRATA_PER_BAND = 8  # with this many drawn from each band of ranks.
_SAMPLED_BLOCK_ROWS = 128  # The rows of a block share one sample.

# The search for β.
_ENTROPY_TOLERANCE = 1e-7  # About the precision of the float32 in which affinities are stored.
_MAX_NEWTON_STEPS = 200  # Enough to cross the whole range of ln β, at the longest step.
_MAX_LOG_STEP = 4.0  # In ln β. Far from the answer the entropy is flat, and Newton overshoots.
_TIE_TOLERANCE = 1e-12  # Squares that differ by less than this share differ only by rounding.

# `fast_exp` and `fast_log`. Each series has the terms that 13 digits need, highest power first.
_MIN_EXPONENT = -80.0  # Smaller exponents give 0, since arithmetic on subnormal floats is slow.
_LN_2 = math.log(2)
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023  # The layout of a float64.
_BITS_OF_SQRT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(15, 0, -2))


def multiscale_perplexities(n_rows: int) -> list[float]:
    """Return the powers of 2 from about half the rows down to 2 (Lee et al., 2015)."""
    return [2.0**level for level in range(round(math.log2(n_rows / 2)), 0, -1)]


def dense_affinities(
    tables: Iterable[Dissimilarities], n_rows: int, perplexities: Sequence[float], workers: Workers
) -> Floats32:
    """Return a square matrix of p(j|i) for each perplexity, summed over some imputed tables."""
    result = np.zeros((len(perplexities), n_rows, n_rows), dtype=np.float32)
    for table in tables:

        def add_block(rows: slice, table: Dissimilarities = table) -> None:
            block = table.block(table.everyone[rows], table.everyone)
            others = ~np.eye(len(block), n_rows, rows.start, dtype=bool)
            found = affinities(block[others].reshape(len(block), -1) ** 2, perplexities)
            for matrix, p in zip(result, found, strict=True):
                matrix[rows][others] += p.ravel()

        workers.run(add_block, spans(n_rows, _DENSE_BLOCK_ROWS), "affinities")
    return result


def sampled_affinities(
    table: Dissimilarities,
    perplexities: Sequence[float],
    random: np.random.Generator,
    workers: Workers,
) -> Any:
    """Return the mean of p(j|i) over some perplexities, as a sparse matrix, in linear time.

    The nearest rows alone would lose the large scales. So each row also ranks a random sample of
    far rows, and draws one from each stratum of ranks, which is weighted to stand for the stratum.
    """
    n = table.n_rows
    near_values, near = table.nearest(_N_NEAREST)
    # The sample may hold the row itself and its nearest, so only this many ranks are sure to exist.
    n_ranks = _N_SAMPLED - _N_NEAREST - 1
    # Strata double in width from band to band, since p varies less and less with the rank.
    widths = 2 ** np.arange(n_ranks.bit_length()).repeat(_STRATA_PER_BAND)
    edges = np.unique(np.minimum(np.cumsum([0, *widths]), n_ranks))
    widths = np.diff(edges)
    weights = np.concatenate([np.ones(_N_NEAREST), widths * (n - 1 - _N_NEAREST) / n_ranks])
    columns, p = np.empty((n, len(weights)), dtype=np.int32), np.empty((n, len(weights)))

    def fill_block(job: tuple[slice, np.random.Generator]) -> None:
        rows, draws = job
        own, sample = np.arange(rows.start, rows.stop), draws.choice(n, _N_SAMPLED, replace=False)
        block = table.block(own, sample)
        # Rank the row itself and its nearest rows last, so that they are not drawn as far rows.
        position_in_sample = np.full(n, -1)
        position_in_sample[sample] = np.arange(_N_SAMPLED)
        known = position_in_sample[np.column_stack([own, near[rows]])]
        block[np.nonzero(known >= 0)[0], known[known >= 0]] = np.inf
        ranks = edges[:-1] + draws.integers(widths, size=(len(own), len(widths)))
        far = np.take_along_axis(block.argsort(axis=1), ranks, axis=1)
        values = np.hstack([near_values[rows], np.take_along_axis(block, far, axis=1)])
        columns[rows] = np.hstack([near[rows], sample[far]])
        p[rows] = affinities(values**2, perplexities, weights).mean(axis=0)

    # Each block has its own generator, so that threads cannot change the result.
    blocks = spans(n, _SAMPLED_BLOCK_ROWS)
    workers.run(fill_block, list(zip(blocks, random.spawn(len(blocks)), strict=True)), "affinities")
    starts = np.arange(n + 1) * len(weights)
    return sparse.csr_matrix((p.ravel(), columns.ravel(), starts), shape=(n, n))


def affinities(
    squares: Floats, perplexities: Sequence[float], weights: Floats | None = None
) -> Floats:
    """Return p(j|i) from squared dissimilarities, with the shape (perplexities, rows, columns).

    ``weights`` says how many rows each column stands for. A column gets their total probability.
    """
    weights = np.ones(squares.shape[1]) if weights is None else weights
    result = np.empty((len(perplexities), *squares.shape))
    _fill_affinities(np.ascontiguousarray(squares), weights, np.array(perplexities, float), result)
    return result


@float_kernel
def _fill_affinities(
    squares: Floats, weights: Floats, perplexities: Floats, result: Floats
) -> None:
    shifted = np.empty(squares.shape[1])
    for row in range(len(squares)):
        n_tied, _ = _shift_and_scale(squares[row], weights, shifted)
        beta = 1.0  # After the first perplexity, each search starts from the previous answer.
        for level, perplexity in enumerate(perplexities):
            p = result[level, row]
            if n_tied >= perplexity:  # No finite β is enough, so the nearest rows share p evenly.
                for j in range(len(shifted)):
                    p[j] = weights[j] / n_tied if shifted[j] == 0 else 0.0
            else:
                beta = _solve_beta(shifted, weights, perplexity, beta, p)


@float_kernel
def finite_precisions(squares: Floats, perplexity: float) -> Floats:
    """Return each row's β, for methods that need ln p and so cannot take an infinite one.

    Where more rows than the perplexity tie for nearest, it is raised to one more than their number.
    """
    n, betas = squares.shape[1], np.ones(len(squares))
    shifted, p, weights = np.empty(n), np.empty(n), np.ones(n)
    for row in range(len(squares)):
        n_tied, unit = _shift_and_scale(squares[row], weights, shifted)
        if n_tied < n:  # If all rows tie, every β gives the same p.
            wanted = min(max(perplexity, n_tied + 1), n - 0.5)  # A perplexity of n needs β = 0.
            betas[row] = _solve_beta(shifted, weights, wanted, 1.0, p) / unit
    return betas


@float_kernel
def _shift_and_scale(squares: Floats, weights: Floats, shifted: Floats) -> tuple[float, float]:
    """Write the squares less their minimum, scaled to a mean of 1.

    The shift keeps exp(−β ·) from underflowing for every row at once, and the scale makes β = 1 a
    fair first guess. Return the number of rows that tie for nearest, and the divisor.
    """
    least, n_tied, total = squares.min(), 0.0, 0.0
    for j in range(len(squares)):
        excess = squares[j] - least
        shifted[j] = excess if excess > _TIE_TOLERANCE * least else 0.0
        n_tied += weights[j] if shifted[j] == 0 else 0.0
        total += shifted[j]
    unit = total / len(shifted) if total else 1.0
    shifted /= unit
    return n_tied, unit


@float_kernel
def _solve_beta(
    shifted: Floats, weights: Floats, perplexity: float, beta: float, p: Floats
) -> float:
    """Return the β that gives a perplexity, by bracketed Newton steps on ln β, and write p.

    With the energy E = β D², the entropy is ln Σ exp(−E) plus the mean of E under p. Its derivative
    in ln β is minus the variance of E.
    """
    low, high, total = -np.inf, np.inf, 1.0
    for _ in range(_MAX_NEWTON_STEPS):
        total = first_moment = second_moment = 0.0
        for j in range(len(shifted)):
            energy = beta * shifted[j]
            term = weights[j] * fast_exp(-energy)
            p[j] = term
            total += term
            first_moment += term * energy
            second_moment += term * energy * energy if term else 0.0  # The square may overflow.
        mean = first_moment / total
        error = math.log(total / perplexity) + mean
        if abs(error) < _ENTROPY_TOLERANCE:
            break
        log_beta = math.log(beta)
        low, high = (log_beta, high) if error > 0 else (low, log_beta)
        variance = max(second_moment / total - mean * mean, 1e-300)  # Rounding may give 0 or less.
        log_beta += min(max(error / variance, -_MAX_LOG_STEP), _MAX_LOG_STEP)
        # Bisect if the step left the bracket. exp(690) is about 1e300, and so is still a float.
        beta = math.exp(min(log_beta if low < log_beta < high else (low + high) / 2, 690.0))
    p *= 1 / total
    return beta


# Numba calls the C library's exp and log for one value at a time, which would take most of a map's
# time. These two are plain arithmetic, so a loop that calls them can be vectorised.


@kernel
def fast_exp(x: float) -> float:
    """Return e to the power of a number that is at most 0, to about 13 digits."""
    bounded = x if x > _MIN_EXPONENT else _MIN_EXPONENT
    # exp(x) = 2^k exp(r), with k the integer nearest to x / ln 2. Taylor's series gives exp(r).
    k = np.int32(bounded * (1 / _LN_2) - 0.5)
    r, total = bounded - k * _LN_2, 0.0
    for coefficient in _EXP_SERIES:
        total = total * r + coefficient
    power_of_2 = np.int64(np.int64(k) + _EXPONENT_BIAS << _MANTISSA_BITS).view(np.float64)
    return total * power_of_2 if x > _MIN_EXPONENT else 0.0


@kernel
def fast_log(x: float) -> float:
    """Return the natural logarithm of a positive float, to about 13 digits."""
    # Write x as 2^k m, with m from √½ to √2, by taking k out of the exponent's bits.
    bits = np.float64(x).view(np.int64)
    k = np.int32(bits - _BITS_OF_SQRT_HALF >> 32) >> _MANTISSA_BITS - 32
    m = np.int64(bits - (np.int64(k) << _MANTISSA_BITS)).view(np.float64)
    # ln m = 2 (z + z³/3 + z⁵/5 + ...), with z = (m − 1) / (m + 1).
    z, total = (m - 1) / (m + 1), 0.0
    for coefficient in _LOG_SERIES:
        total = total * (z * z) + coefficient
    return float(total * z + np.int32(k) * _LN_2)
