"""The upper limit on a bump against its mass, with the bands checked by background-only toys."""

import numpy as np
from scipy.stats import binom, norm

import hepfit as hf

TOYS = 150

mass = hf.Observable("mass", 100, 160, bins=60, unit="GeV")
n_sig, n_bkg = hf.Parameter("n_sig", 120, bounds=(0, None)), hf.Parameter("n_bkg", 10_000, bounds=(0, None))
peak = hf.Gaussian(mass, mean=hf.Parameter("mh", 125, fixed=True), sigma=2.0)
continuum = hf.Exponential(mass, slope=hf.Parameter("slope", -0.03))
model = hf.Model(n_sig * peak + n_bkg * continuum, poi="n_sig")
data = model.generate(rng=1)

# Each mass is a test of its own. An excess shows as a limit weaker than expected.
masses = np.arange(106.0, 155.0)
scan = hf.limit_scan(model, data, scan={"mh": masses})
print(scan, end="\n\n")
plot = hf.plot.limits(scan, log=False)

# The bands claim to be quantiles of the limits that background alone would give. So make such data, from the fit
# without signal, and set a limit on each.
background, rng = model.fix(n_sig=0).fit(data).values, np.random.default_rng(2)
checked = [112.0, 130.0, 148.0]
toys = [model.generate(background, rng=rng) for _ in range(TOYS)]
limits = np.sort([hf.limit_scan(model, toy, scan={"mh": checked}).observed for toy in toys], axis=0)

# The number of toys below a true quantile is binomial, which gives each quantile a 68% interval.
shares = norm.cdf([-2, -1, 0, 1, 2])
quantiles = np.quantile(limits, shares, axis=0)
low, high = (limits[np.minimum(binom.ppf(level, TOYS, shares).astype(int), TOYS - 1)] for level in (0.16, 0.84))
errors = (high - low) / 2
bands = np.array(scan.expected)[:, np.searchsorted(masses, checked)]

print(f"mh   sigma  asymptotic  {TOYS} toys")
for column, value in enumerate(checked):
    plot.ax.errorbar([value] * 5, quantiles[:, column], errors[:, column], fmt="o", color="#832db6", markersize=4)
    for row, sigma in enumerate(range(-2, 3)):
        cell = row, column
        print(f"{value:g}  {sigma:+5d}  {bands[cell]:10.1f}  {quantiles[cell]:5.1f} +- {errors[cell]:.1f}")
plot.ax.set_title(f"Points: the same five quantiles from {TOYS} toys", loc="left", fontsize="medium")
plot.savefig("limit_against_mass.png")
