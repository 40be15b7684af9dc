"""Tails to any precision."""

import mpmath


def exact_tail(t, df):
    t = mpmath.mpf(t)
    if df is None:
        return float(-mpmath.log10(mpmath.erfc(t / mpmath.sqrt(2))))

    def log_density(x):
        return -(df + 1) * mpmath.log1p(x * x / df) / 2

    scale = (df + t * t) / (df + 1) / max(t, 1)
    area = mpmath.quad(
        lambda u: mpmath.exp(log_density(t + u * scale) - log_density(t)), [0, 1, 10, 100, mpmath.inf]
    )
    constant = 2 * scale / mpmath.sqrt(df) / mpmath.beta(mpmath.mpf(df) / 2, 0.5)
    return float(-(mpmath.log(constant * area) + log_density(t)) / mpmath.log(10))
