"""What is timed, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from benchmarks.families import FAMILIES
from benchmarks.inputs import bump, corpus, family, many_bins, on_off, peak, signed, wide


@dataclass(frozen=True)
class Workload:
    """A task on an input. `target` is the speed-up over the fastest peer, or over the peer `against`.

    A task that no peer does has a ceiling in `seconds` instead.
    `toys` names the tools of a toy workload, each with the toys for one hypothesis in a run of about a second.
    """

    name: str
    task: str
    input: Callable
    target: float | None
    options: dict = field(default_factory=dict)
    against: str | None = None
    toys: dict = field(default_factory=dict)
    seconds: float | None = None


@dataclass(frozen=True)
class Scaling:
    """A task of hepfit alone at two sizes, with ceilings on growth in time and on peak bytes."""

    name: str
    task: str
    input: Callable
    sizes: tuple[int, int]
    growth: float
    memory: float


@dataclass(frozen=True)
class Tail:
    """On/off toys for q0 on two workers: ceilings on wall time and on growth in memory, and the exact Z."""

    name: str
    sizes: tuple[int, int]
    seconds: float
    memory_growth: float
    z: float


@dataclass(frozen=True)
class Parallel:
    """Toys for CLs. `target` is the speed-up in wall time of two workers over one."""

    name: str
    input: Callable
    toys: int
    target: float


sbottom = partial(corpus, "atlas_sbottom_a_1200_1150_60")
MASSES = {"masses": np.linspace(105, 155, 101).tolist()}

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
    Workload("local p0 bump", "scan", bump, 5, MASSES),
    Workload("global significance bump", "global", bump, None, MASSES, seconds=2),
    # NextStat shifts from the measured value and hepfit from the fitted one, so `compared` are barely pulled.
    Workload(
        "ranking sbottom",
        "ranking",
        partial(signed, sbottom),
        10,
        {"compared": ["JET_JvtEfficiency", "ttbar_ISR_Up", "FT_EFF_Light_systematics"]},
    ),
    Workload(
        "toys on/off", "toys", on_off, 20, toys={"hepfit": 10**6, "nextstat": 40_000, "pyhf": 300, "roofit": 1300}
    ),
    Workload("toys sbottom", "toys", sbottom, 25, toys={"hepfit": 1000, "nextstat": 10, "pyhf": 20}),
    Workload("toys wide", "toys", wide, 5, toys={"hepfit": 2000, "nextstat": 400}),
    Workload("toys bump", "toys", bump, 5, {"mu": 35}, toys={"hepfit": 1500, "roofit": 300}),
    Workload("command cls sbottom", "command", sbottom, 10, against="pyhf"),
    *(Workload(f"family {name} 1e3", "fit", partial(family, name, 10**3), 1) for name in FAMILIES),
    *(Workload(f"family {name} 1e6", "fit", partial(family, name, 10**6), 5) for name in FAMILIES),
]

SCALINGS = [
    Scaling("scale events", "fit", peak, (10**6, 10**7), growth=15, memory=3 * 8e7),
    Scaling("scale bins", "fit", many_bins, (500, 5000), growth=15, memory=2e9),
]

TAILS = [Tail("scale toys", (10**7, 10**8), seconds=120, memory_growth=1.1, z=4.965)]
PARALLELS = [Parallel("scale workers", sbottom, 10_000, 1.7)]
