"""What is timed, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks.families import FAMILIES
from benchmarks.inputs import bump, corpus, family, many_bins, on_off, peak, signed, wide


@dataclass(frozen=True)
class Workload:
    """A task on an input. `target` is the speed-up over the fastest peer, or over the peer `against`."""

    name: str
    task: str
    input: Callable
    target: float
    options: dict = field(default_factory=dict)
    against: str | None = None


@dataclass(frozen=True)
class Scaling:
    """A task of hepfit alone at two sizes, with ceilings on growth in time and on peak bytes."""

    name: str
    task: str
    input: Callable
    sizes: tuple[int, int]
    growth: float
    memory: float


sbottom = partial(corpus, "atlas_sbottom_a_1200_1150_60")

# `span` is the range in which peers look for a limit. It just holds the band, which favours them.
WORKLOADS = [
    Workload("fit sbottom", "fit", sbottom, 10),
    Workload("fit ttbar", "fit", partial(corpus, "atlas_ttbar_ljets"), 10),
    Workload("fit 4top", "fit", partial(corpus, "atlas_4top"), 10),
    Workload("fit wide", "fit", wide, 5),
    Workload("fit peak 1e6", "fit", partial(peak, 10**6), 10),
    Workload("fit peak 1e3", "fit", partial(peak, 10**3), 2),
    Workload("cls sbottom", "cls", sbottom, 10),
    Workload("limit sbottom", "limit", sbottom, 30, {"span": (0.45, 2.3)}),
    Workload("limit wide", "limit", wide, 5, {"span": (0.3, 1.15)}),
    Workload("limit bump", "limit", bump, 2, {"span": (17, 67)}),
    Workload("limit on/off", "limit", on_off, 0.25, {"span": (0.72, 3.05)}),
    # NextStat shifts from the measured value and hepfit from the fitted one, so `compared` are barely pulled.
    Workload(
        "ranking sbottom",
        "ranking",
        partial(signed, sbottom),
        10,
        {"compared": ["JET_JvtEfficiency", "ttbar_ISR_Up", "FT_EFF_Light_systematics"]},
    ),
    Workload("command cls sbottom", "command", sbottom, 10, against="pyhf"),
    *(Workload(f"family {name} 1e3", "fit", partial(family, name, 10**3), 1) for name in FAMILIES),
    *(Workload(f"family {name} 1e6", "fit", partial(family, name, 10**6), 5) for name in FAMILIES),
]

SCALINGS = [
    Scaling("scale events", "fit", peak, (10**6, 10**7), growth=15, memory=3 * 8e7),
    Scaling("scale bins", "fit", many_bins, (500, 5000), growth=15, memory=2e9),
]
