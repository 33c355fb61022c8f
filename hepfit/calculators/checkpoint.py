"""A folder that holds a run's seed, its model's fingerprint, and the progress of each of its ensembles."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from hepfit.calculators.archive import FilePath, opened_archive, write_archive
from hepfit.calculators.ensemble import Ensemble
from hepfit.calculators.origin import Fingerprint, digest
from hepfit.calculators.sampled import SampledDistribution
from hepfit.core.checks import whole_number
from hepfit.core.errors import FormatError, ModelError
from hepfit.core.typing import Seed


def drawn_seed(rng: Seed) -> int:
    """A seed from the stream `rng`, small enough for JSON to hold exactly."""
    return int(np.random.default_rng(rng).integers(2**53))


def seed_of_part(seed: int, name: str) -> int:
    """The seed for the named part of a run, whatever other parts there are."""
    return int(digest(seed, name)[:13], 16)


def seed_of_run(rng: Seed, folder: FilePath | None) -> int:
    """The seed that `rng` gives. Without one, it is that of the checkpoint in `folder`, or a new one."""
    is_stream = rng is None or isinstance(rng, np.random.Generator | np.random.SeedSequence)
    seed = drawn_seed(rng) if is_stream else whole_number(rng, "the seed")
    if folder is None:
        return seed
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FormatError(f"{folder}: cannot be used as a checkpoint folder: {error.strerror}") from None
    if not (path := Path(folder, "seed.npz")).exists():
        write_archive(path, {"seed": seed})
    with opened_archive(path) as (header, _):
        kept = int(header["seed"])
    if rng is not None and kept != seed:
        raise ModelError(f"{folder}: this checkpoint is of the seed {kept}, not {seed}; use another folder")
    return kept


class Checkpoint:
    """The progress of ensembles of one model and data set. Each ensemble has a file, named after all it depends on."""

    def __init__(self, folder: FilePath, fingerprint: Fingerprint) -> None:
        self._folder, self._fingerprint = Path(folder), fingerprint
        if not (path := self._folder / "model.npz").exists():
            write_archive(path, {"fingerprint": asdict(fingerprint)})
        with opened_archive(path) as (header, _):
            self._require_own(Fingerprint.read(header["fingerprint"]))

    def load(self, ensemble: Ensemble) -> tuple[int, SampledDistribution]:
        """The number of blocks that are done, and their sum."""
        if not (path := self._path(ensemble)).exists():
            return 0, ensemble.empty
        with opened_archive(path) as (header, distributions):
            self._require_own(Fingerprint.read(header["fingerprint"]))
            if header["name"] != path.name:
                raise FormatError(f"{path}: this file holds the toys of {header['name']}")
            return int(header["blocks"]), replace(distributions[0], anchor=ensemble.anchor)

    def save(self, ensemble: Ensemble, blocks: int, total: SampledDistribution) -> None:
        """Record `total` as the sum of the first `blocks` blocks."""
        path = self._path(ensemble)
        write_archive(path, {"name": path.name, "fingerprint": asdict(self._fingerprint), "blocks": blocks}, [total])

    def _require_own(self, fingerprint: Fingerprint) -> None:
        if not self._fingerprint.matches(fingerprint):
            raise ModelError(f"{self._folder}: this checkpoint is of another model or other data; use another folder")

    def _path(self, ensemble: Ensemble) -> Path:
        # Fitted numbers are rounded, so that a run can go on where the arithmetic differs in the last digits.
        points = ensemble.truth if ensemble.proposals is None else ensemble.proposals
        name = digest(
            ensemble.statistic.name,
            float(ensemble.tested),
            [f"{round(value, 9) + 0.0:.6g}" for value in points.ravel().tolist()],
            round(float(ensemble.anchor), 7) + 0.0,
            ensemble.count,
            ensemble.size(0),
            ensemble.entropy,
            ensemble.stream,
            ensemble.from_priors,
            ensemble.question.minimizer,
        )
        return self._folder / f"{ensemble.statistic.name}-{name}.npz"
