"""What toys were made from, in a form that other processes and machines can compare."""

from __future__ import annotations

import contextlib
import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepfit.calculators.fits import Question
from hepfit.core.errors import HepfitError

# Small steps stay where any model is defined; large ones reach the extrapolation of systematics.
_STEPS = np.repeat([0.0, 1e-3, 0.03, 0.3, 2.0], [1, 2, 2, 3, 4])
_UNDEFINED = -1e300


def digest(*parts: Any) -> str:
    """A short name for plain values."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Fingerprint:
    """A digest of the parameters as declared, and the likelihood at fixed points around their values.

    The likelihood covers shapes written by users too. It is kept as numbers, since machines round differently.
    """

    declared: str
    probes: tuple[float, ...]

    @classmethod
    def of(cls, question: Question) -> Fingerprint:
        """That of a model with its data."""
        likelihood = question.likelihood
        task = likelihood.task()
        start, lower, upper = task.start[0], task.lower[0], task.upper[0]
        named = sorted(likelihood.positions.items())
        declared = [(name, *(f"{column[i]:.10g}" for column in (start, lower, upper))) for name, i in named]
        # Irrational multiples scatter like random numbers, but do not depend on NumPy's version.
        scatter = np.sin(np.outer(np.arange(1, len(_STEPS) + 1), np.sqrt(np.arange(len(start)) + 2.0)) * 100)
        x = start + _STEPS[:, None] * scatter * np.where(start == 0, 1, abs(start))
        x = np.clip(
            x, lower + 0.1 * (start - np.maximum(lower, -1e300)), upper - 0.1 * (np.minimum(upper, 1e300) - start)
        )
        x[:, likelihood.discrete] = np.rint(x[:, likelihood.discrete])
        with np.errstate(all="ignore"):
            sets = [likelihood]
            # Asimov data see the shapes where no event was observed. A model need not have any at its start.
            with contextlib.suppress(HepfitError):
                sets.append(likelihood.asimov(start))
            values = np.concatenate([part.value(x, np.zeros(len(x), dtype=int)) for part in sets])
        probes = np.where(np.isfinite(values), values, _UNDEFINED)
        return cls(digest(question.poi, question.data is None, declared), tuple(probes.tolist()))

    @classmethod
    def read(cls, entry: Any) -> Fingerprint:
        """From its fields as JSON."""
        return cls(str(entry["declared"]), tuple(map(float, entry["probes"])))

    def matches(self, other: Fingerprint) -> bool:
        """Whether model and data are the same, up to rounding."""
        alike = (self.declared, len(self.probes)) == (other.declared, len(other.probes))
        return alike and np.allclose(self.probes, other.probes, rtol=1e-10, atol=1e-9)


@dataclass(frozen=True)
class Origin:
    """The model and data, the way of sampling, and the seed of each run that a distribution holds.

    `flags` say what the way of sampling leaves out.
    """

    fingerprint: Fingerprint
    sampling: str
    seeds: tuple[int, ...]
    flags: tuple[str, ...]

    @classmethod
    def read(cls, entry: Any) -> Origin:
        """From its fields as JSON."""
        seeds, flags = tuple(map(int, entry["seeds"])), tuple(map(str, entry.get("flags", ())))
        return cls(Fingerprint.read(entry["fingerprint"]), str(entry["sampling"]), seeds, flags)
