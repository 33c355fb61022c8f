"""When is Z = sqrt(q0) right? The on/off experiment by exact sums, toys and importance sampling."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

import hepfit as hf

mu = hf.Parameter("mu", 1.0, bounds=(0, None))


def on_off(s, b):
    """A count of mu s + b, and a control count of b."""
    background = hf.Parameter("b", b, bounds=(0, None))
    return hf.Model({"on": s * mu + background, "off": background}, poi="mu")


# The tail of q0 without signal. Two Poisson counts have few enough outcomes to sum over.
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
q = np.linspace(0.01, 25, 500)
exact = {b: hf.sample_statistic(on_off(1, b), "q0", toys="exact") for b in (0.5, 2, 5, 10, 20)}
print("b     exact Z at q0 = 16 and 25")
for b, distribution in exact.items():
    print(f"{b:<5} {norm.isf(distribution.tail(16).p):.3f}  {norm.isf(distribution.tail(25).p):.3f}")
    left.plot(q, [distribution.tail(value).p for value in q], label=f"b = {b}")
left.plot(q, hf.AsymptoticDistribution("q0").sf(q), "k--", label="Half chi-square")

# Plain toys need about 1e8 to test five sigma. Importance sampling needs a thousand times fewer.
plain = hf.sample_statistic(on_off(1, 20), "q0", toys=2_000_000, rng=1)
weighted = hf.sample_statistic(on_off(1, 20), "q0", toys=100_000, importance=True, threshold=25, rng=1)
for label, distribution, marker in (("Toys", plain, "o"), ("Weighted toys", weighted, "x")):
    print(f"{label} at q0 = 25: {distribution.tail(25)}")
    tails = {value: distribution.tail(value) for value in range(1, 26, 2)}
    x, p, error = zip(*((value, t.p, t.error) for value, t in tails.items() if not t.bound), strict=True)
    left.errorbar(x, p, error, fmt=marker, color="k", fillstyle="none", label=f"{label}, b = 20")
left.set(yscale="log", ylim=(1e-8, 1), xlabel="$q_0$", ylabel="Tail probability")
left.legend(frameon=False, fontsize="small")


def median_z(s, b):
    """The exact and the Asimov median significance for a known background."""
    model = hf.Model(s * mu + b, poi="mu")
    median = hf.sample_statistic(model, "q0", mu_true=1, toys="exact").quantile(0.5)
    p = hf.sample_statistic(model, "q0", toys="exact", threshold=median).tail(median).p
    return max(norm.isf(p), 0), hf.AsimovCalculator(model).significance().z


# The exact median moves in steps, and the Asimov value follows it. s / sqrt(b) needs s << b.
backgrounds = np.geomspace(0.1, 100, 31)
medians = {s: np.array([median_z(s, b) for b in backgrounds]) for s in (2, 5, 10)}
for s, z in medians.items():
    (curve,) = right.plot(backgrounds, z[:, 1], label=f"s = {s}")
    right.plot(backgrounds, z[:, 0], ".", backgrounds, s / np.sqrt(backgrounds), ":", color=curve.get_color())
right.set(xscale="log", ylim=(0, 9), xlabel="b", ylabel="Median Z")
right.set_title(r"Exact (points), Asimov (solid), $s/\sqrt{b}$ (dotted)", fontsize="medium")
right.legend(frameon=False)
figure.savefig("discovery_toys.png")
print("Median Z for s = 10, b = 1: exact {:.2f}, Asimov {:.2f}, s / sqrt(b) 10".format(*median_z(10, 1)), end="\n\n")

# For any model, one call makes the comparison.
check = hf.check_asymptotics(on_off(10, 2), toys="exact", sigmas=(1, 2, 3, 4, 5))
print(check)
