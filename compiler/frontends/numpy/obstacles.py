"""Why some of NumPy's functions cannot be traced, and what to use instead."""

DATA_DEPENDENT = (
    "a shape that depends on the data; keep the shape and use a mask, as in np.where(mask, x, 0), "
    "x[mask] = y or x[mask].sum()"
)

_NAMES = {
    f"gives {DATA_DEPENDENT}": """
        nonzero flatnonzero argwhere compress extract trim_zeros unique unique_all unique_counts
        unique_inverse unique_values intersect1d union1d setdiff1d setxor1d
    """,
    "needs complex numbers": """
        fft.fft fft.ifft fft.fft2 fft.ifft2 fft.fftn fft.ifftn fft.rfft fft.irfft fft.rfft2
        fft.irfft2 fft.rfftn fft.irfftn fft.hfft fft.ihfft linalg.eig linalg.eigvals roots
    """,
    "needs eigenvalues or singular values; there are solve, inv, det, cholesky and qr": """
        linalg.eigh linalg.eigvalsh linalg.svd linalg.svdvals linalg.pinv linalg.lstsq
        linalg.matrix_rank linalg.cond polyfit
    """,
}
_REASONS = {name: reason for reason, names in _NAMES.items() for name in names.split()}


def explained(name: str) -> str | None:
    """A sentence about a function such as "np.unique" or "ndarray.nonzero"."""
    owner, _, rest = name.partition(".")
    reason = _REASONS.get(rest) if owner in ("np", "ndarray") else None
    return reason and f"{name} {reason}"
