"""Saving, loading and merging the toys of separate jobs."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hepfit.calculators.archive import FilePath, opened_archive, write_archive
from hepfit.calculators.origin import Origin
from hepfit.calculators.sampled import SampledDistribution
from hepfit.calculators.toy_results import ToyCLsTest, ToySignificance
from hepfit.core.errors import FormatError, ModelError, located

Mergeable = ToySignificance | ToyCLsTest | SampledDistribution


def save_toys(result: Mergeable, path: FilePath) -> None:
    """Write a significance, a CLs test or a distribution from toys to a file, for `load_toys` and `merge`."""
    distributions = distributions_of(result)
    if isinstance(result, SampledDistribution):
        write_archive(path, {"kind": "distribution"}, distributions)
        return
    header = {"kind": "cls", "poi": result.poi, "method": result.method, "flags": result.fit_flags}
    if isinstance(result, ToySignificance):
        write_archive(
            path, header | {"kind": "significance", "best_fit": result.best_fit, "upper": result.upper}, distributions
        )
    else:
        write_archive(path, header, distributions)


def load_toys(path: FilePath) -> Mergeable:
    """The result that `save_toys` or `--save` wrote."""
    with opened_archive(path) as (header, parts):
        if "kind" not in header:
            raise FormatError(f"{path}: this is part of a checkpoint, not a saved result")
        if header["kind"] == "distribution":
            return parts[0]
        poi, method, flags = header["poi"], header["method"], tuple(header["flags"])
        if header["kind"] == "cls":
            return ToyCLsTest.of(poi, parts[0], parts[1], method, flags)
        return ToySignificance.of(poi, parts[0], header["best_fit"], method, flags, upper=header["upper"])


def merge(*results: Mergeable | FilePath | Iterable[Mergeable | FilePath]) -> Mergeable:
    """One result with the toys of all `results`: significances, CLs tests or distributions, or their files.

    They must answer the same question about the same model and data, and no seed may occur twice.

    >>> import hepfit as hf
    >>> model = hf.Model(hf.Parameter("s", 1.0) + 3, poi="s")
    >>> merge(hf.ProfileCalculator(model, 7, toys=500, rng=seed).significance() for seed in (1, 2)).method
    'q0, 1000 toys'
    """
    given = [
        item
        for entry in results
        for item in (entry if isinstance(entry, Iterable) and not isinstance(entry, str) else [entry])
    ]
    if not given:
        raise ModelError("there is nothing to merge")
    loaded, names, users = list[Mergeable](), list[str](), dict[int, str]()
    for index, item in enumerate(given):
        names.append(str(item) if isinstance(item, str | os.PathLike) else f"result {index + 1}")
        loaded.append(result := load_toys(item) if isinstance(item, str | os.PathLike) else item)
        with located(names[-1]):
            _require_alike(result, loaded[0], names[0])
            for seed in _origin(distributions_of(result)[0]).seeds:
                if seed in users:
                    raise ModelError(f"its seed {seed} is also that of {users[seed]}, so toys would count twice")
                users[seed] = names[-1]
    # Sums are rounded, so a fixed order makes the result independent of that of the inputs.
    loaded.sort(key=lambda result: distributions_of(result)[0].seeds)
    totals = [_sum(parts, tuple(sorted(users))) for parts in zip(*map(distributions_of, loaded), strict=True)]
    first, total = loaded[0], totals[0]
    if isinstance(first, SampledDistribution):
        return total
    method = re.sub(r"\d+(?= (importance-sampled )?toys)", str((total.toys or 0) + total.failed), first.method)
    if isinstance(first, ToyCLsTest):
        return ToyCLsTest.of(first.poi, total, totals[1], method, first.fit_flags)
    return ToySignificance.of(first.poi, total, first.best_fit, method, first.fit_flags, upper=first.upper)


def distributions_of(result: object) -> list[SampledDistribution]:
    """The distributions from which a result can be made again."""
    if isinstance(result, ToySignificance):
        return [result.distribution]
    if isinstance(result, ToyCLsTest):
        return [result.signal, result.background]
    if isinstance(result, SampledDistribution):
        return [result]
    raise ModelError(
        f"only significances, CLs tests and distributions from toys can be saved or merged, not {type(result).__name__}"
    )


def _origin(distribution: SampledDistribution) -> Origin:
    if distribution.toys is None or distribution.origin is None:
        raise ModelError("only toys can be merged; an exact result is already complete")
    return distribution.origin


def _require_alike(result: Mergeable, first: Mergeable, name: str) -> None:
    parts = distributions_of(result)
    if type(result) is not type(first):
        raise ModelError(f"a {type(result).__name__} cannot be merged with {name}, a {type(first).__name__}")
    for part, other in zip(parts, distributions_of(first), strict=True):
        same = {
            "model or data": _origin(part).fingerprint.matches(_origin(other).fingerprint),
            "statistic": part.statistic == other.statistic,
            "tested or true value": (part.tested, part.true_value) == (other.tested, other.true_value),
            "way of sampling": _origin(part).sampling == _origin(other).sampling,
            # Cells count from each run's own observed value, so its ties stay ties in the sum.
            "observed value or threshold": math.isclose(part.anchor, other.anchor, rel_tol=1e-6, abs_tol=1e-6),
        }
        for what, agrees in same.items():
            if not agrees:
                raise ModelError(f"it differs from {name} in its {what}")


def _sum(parts: Sequence[SampledDistribution], seeds: tuple[int, ...]) -> SampledDistribution:
    return replace(SampledDistribution.merged(parts), origin=replace(_origin(parts[0]), seeds=seeds))
