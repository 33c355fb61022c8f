"""Batches of Hessians in which most parameters touch one bin, and their factorisation.

A parameter vector is `shared` parameters followed by `slots` x `bins` local ones. Local parameters of
different bins do not couple, so they are eliminated bin by bin and the cost is linear in the bins.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from hepfit.core.typing import Array, Selector
from hepfit.engine.indexing import diagonal

# Added to the diagonal, it holds a parameter still without any masking of rows and columns.
RIGID = 1e100
_LARGEST_SWEPT = 8


@dataclass(slots=True)
class Curvature:
    """`shared` is (rows, P, P), `cross` is (rows, slots, bins, P) and `local` is (rows, slots, slots, bins)."""

    shared: Array
    cross: Array | None = None
    local: Array | None = None

    def diagonal(self) -> Array:
        """Shape (rows, parameters)."""
        shared = self.shared.diagonal(axis1=1, axis2=2)
        if self.local is None:
            return shared
        if self.local.shape[1] == 1:
            return np.concatenate([shared, self.local[:, 0, 0]], axis=1)
        local = self.local.diagonal(axis1=1, axis2=2).transpose(0, 2, 1)
        return np.concatenate([shared, local.reshape(len(shared), -1)], axis=1)

    def take(self, rows: Selector) -> Curvature:
        """The matrices of some rows."""
        if self.cross is None or self.local is None:
            return Curvature(self.shared[rows])
        return Curvature(self.shared[rows], self.cross[rows], self.local[rows])

    def times(self, vectors: Array) -> Array:
        """Each matrix times its vectors, both of shape (rows, vectors, parameters)."""
        size = self.shared.shape[1]
        shared = vectors[:, :, :size] @ self.shared
        if self.cross is None or self.local is None:
            return shared  # type: ignore[no-any-return]
        rows, slots, bins, _ = self.cross.shape
        cross, own = self.cross.reshape(rows, slots * bins, size), vectors[:, :, size:]
        local = np.einsum("rlmb,rvmb->rvlb", self.local, own.reshape(rows, -1, slots, bins)).reshape(own.shape)
        return np.concatenate([shared + own @ cross, local + vectors[:, :, :size] @ cross.mT], axis=2)


class Factor:
    """The factorisation of `curvature` plus a diagonal `ridge`. `ok` says where that is positive definite."""

    def __init__(self, curvature: Curvature, ridge: Array) -> None:
        rows, self._size, _ = curvature.shared.shape
        self._has_locals = curvature.local is not None
        if curvature.cross is None or curvature.local is None:
            reduced, self.ok = curvature.shared.copy(), ~np.zeros(rows, dtype=bool)
        else:
            reduced = curvature.shared - self._eliminate(curvature.cross, curvature.local, ridge[:, self._size :])
            self.ok = np.minimum.reduce(self._pivots.reshape(rows, -1), axis=1) > 0
        diagonal(reduced)[:] += ridge[:, : self._size]
        self._swept: Array | None = None
        if self._size <= 1 or (self._size <= _LARGEST_SWEPT and rows > 2 * self._size):
            self._swept = self._sweep(reduced)
            return
        self._cholesky = []
        for row, matrix in enumerate(reduced):
            triangle, info = dpotrf(matrix.T, lower=1, overwrite_a=1)
            self._cholesky.append(triangle)
            if info or not triangle[-1, -1] > 0:
                self.ok[row] = False

    def solve(self, vectors: Array) -> Array:
        """The inverse times `vectors`, of shape (rows, vectors, parameters)."""
        if not self._has_locals:
            return self._solve_shared(vectors)
        rows, slots, bins = self._pivots.shape
        local = vectors[:, :, self._size :].reshape(rows, -1, slots, bins)
        if slots > 1:
            local = local.copy()
            for slot, ratio in enumerate(self._ratios):
                local[:, :, slot + 1 :] -= ratio[:, None] * local[:, :, slot, None]
        shared = self._solve_shared(
            vectors[:, :, : self._size] - local.reshape(rows, -1, slots * bins) @ self._response
        )
        local = local / self._pivots[:, None] - (shared @ self._response.mT).reshape(local.shape)
        self._substitute_back(local)
        return np.concatenate([shared, local.reshape(rows, -1, slots * bins)], axis=2)

    def inverse_diagonal(self) -> Array:
        """The diagonal of the inverse, for a batch of one."""
        inverse = self._shared_inverse()
        if not self._has_locals:
            return inverse.diagonal()
        response, blocks = self._local_inverse()
        own = np.einsum("llb->lb", blocks).ravel()
        return np.concatenate([inverse.diagonal(), own + np.einsum("ij,ij->i", response @ inverse, response)])

    def inverse(self) -> Array:
        """The inverse, for a batch of one."""
        inverse = self._shared_inverse()
        if not self._has_locals:
            return inverse
        response, blocks = self._local_inverse()
        _, slots, bins = self._pivots.shape
        cross = -response @ inverse
        local = -cross @ response.T
        local.reshape(slots, bins, slots, bins)[:, np.arange(bins), :, np.arange(bins)] += blocks.transpose(2, 0, 1)
        return np.block([[inverse, cross.T], [cross, local]])

    def _eliminate(self, cross: Array, local: Array, ridge: Array) -> Array:
        """Gaussian elimination over the slots, for all bins at once. Returns what it takes from `shared`."""
        rows, slots, bins, size = cross.shape
        self._pivots = ridge.reshape(rows, slots, bins).copy()
        self._ratios = []
        if slots > 1:
            cross, local = cross.copy(), local.copy()
        for slot in range(slots):
            self._pivots[:, slot] += local[:, slot, slot]
            if slot + 1 < slots:
                ratio = local[:, slot + 1 :, slot] / self._pivots[:, slot, None]
                local[:, slot + 1 :, slot + 1 :] -= ratio[:, :, None] * local[:, None, slot, slot + 1 :]
                cross[:, slot + 1 :] -= ratio[..., None] * cross[:, slot, None]
                self._ratios.append(ratio)
        self._response = (cross / self._pivots[..., None]).reshape(rows, slots * bins, size)
        return self._response.mT @ cross.reshape(rows, slots * bins, size)  # type: ignore[no-any-return]

    def _substitute_back(self, local: Array) -> None:
        for slot in reversed(range(len(self._ratios))):
            local[:, :, slot] -= (self._ratios[slot][:, None] * local[:, :, slot + 1 :]).sum(axis=2)

    def _local_inverse(self) -> tuple[Array, Array]:
        """How local parameters follow the shared ones, and the inverse of each bin's own block."""
        _, slots, bins = self._pivots.shape
        if slots == 1:
            return self._response[0], 1 / self._pivots
        response = self._response[0].T.reshape(1, self._size, slots, bins).copy()
        self._substitute_back(response)
        triangle = np.repeat(np.eye(slots)[None, :, :, None], bins, axis=3)
        self._substitute_back(triangle)
        blocks = np.einsum("klb,kmb->lmb", triangle[0] / self._pivots[0, :, None], triangle[0])
        return response.reshape(self._size, slots * bins).T, blocks

    def _sweep(self, matrices: Array) -> Array:
        """Invert many small matrices with the batch innermost, where a LAPACK call for each would dominate."""
        work = np.ascontiguousarray(matrices.transpose(1, 2, 0))
        for k in range(self._size):
            self.ok &= work[k, k] > 0
            reciprocal = 1 / work[k, k]
            if self._size > 1:
                scaled = work[k] * reciprocal
                work -= work[:, k, None] * scaled
                work[k] = work[:, k] = scaled
            work[k, k] = -reciprocal
        return -work.transpose(2, 0, 1)

    def _solve_shared(self, vectors: Array) -> Array:
        if self._swept is not None:
            return np.einsum("rvi,rij->rvj", vectors, self._swept)  # type: ignore[no-any-return]
        solution = np.empty(vectors.shape)
        for row, triangle in enumerate(self._cholesky):
            solution[row] = dpotrs(triangle, vectors[row].T, lower=1)[0].T
        return solution

    def _shared_inverse(self) -> Array:
        if self._swept is not None:
            return self._swept[0]  # type: ignore[no-any-return]
        root = dtrtri(self._cholesky[0], lower=1)[0]
        return root.T @ root
