"""A bump of unknown mass on a falling background: the fit, the local significance and the global one."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import chi2, norm

import hepfit as hf

TOYS = 1000

mass = hf.Observable("mass", 100, 160, bins=60, unit="GeV")
n_sig, n_bkg = hf.Parameter("n_sig", 120, bounds=(0, None)), hf.Parameter("n_bkg", 10_000, bounds=(0, None))
peak = hf.Gaussian(mass, mean=hf.Parameter("mh", 125, fixed=True), sigma=2.0)
continuum = hf.Exponential(mass, slope=hf.Parameter("slope", -0.03))
model = hf.Model(n_sig * peak + n_bkg * continuum, poi="n_sig")
data = model.generate(rng=1)

# Test each mass as if it were the only one, then fit at the best of them.
masses = np.linspace(106, 154, 97)
search = hf.LEECalculator(model, data, scan={"mh": masses}, rng=1)
scan = search.local_scan()
hf.plot.local_p(scan).savefig("bump_local_p.png")
fit = model.fix(scan.at).release("mh").fit(data)
hf.plot.fit(fit).savefig("bump_fit.png")
print(fit, end="\n\n")

# How often would background alone do as well at any mass? A hundred scans tell, by their upcrossings of a low level.
result = search.significance()
hf.plot.upcrossings(result).savefig("bump_upcrossings.png")
print(result, end="\n\n")

# Brute force needs far more toys. In each the mass floats, so a coarse grid is enough to start from.
brute = hf.LEECalculator(model, data, scan={"mh": masses[::4]}, rng=2).significance("toys", toys=TOYS)
print(brute, end="\n\n")

# At a fixed mass half of the toys have a deficit and q0 = 0, so the tail is HALF that of chi-square(1).
# The mass is undefined without signal: floating it does not give chi-square(2), halved or not.
fixed = hf.sample_statistic(model, "q0", toys=20_000, rng=3)
q, levels = np.linspace(0.01, 16, 200), np.arange(1, 11)


def floating_tail(levels):
    """The share of toys whose highest q0 reaches each level, and its error."""
    p = (brute.maxima[:, None] >= levels).mean(axis=0)
    return p, np.sqrt(p * (1 - p) / brute.toys)


def global_p(q):
    """The same from the mean number of upcrossings, which falls as exp(-q / 2)."""
    return -np.expm1(-chi2.sf(q, 1) / 2 - result.upcrossings * np.exp(-(q - result.level) / 2))


figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
tails = [fixed.tail(level) for level in levels]
left.errorbar(levels, [t.p for t in tails], [t.error for t in tails], fmt="o", color="C0", label="Fixed mass, toys")
left.errorbar(levels, *floating_tail(levels), fmt="s", color="C1", label="Floating mass, toys")
left.plot(q, chi2.sf(q, 1) / 2, "C0", label=r"$\frac{1}{2}\chi^2_1$")
left.plot(q, chi2.sf(q, 2) / 2, "k:", label=r"$\frac{1}{2}\chi^2_2$")
left.plot(q, chi2.sf(q, 2), "k--", label=r"$\chi^2_2$")
left.plot(q, global_p(q), "C1", label="From upcrossings")
left.set(yscale="log", xlim=(0, 16), ylim=(1e-5, 1.2), xlabel="$q_0$", ylabel="Tail probability without signal")
left.legend(frameon=False, loc="lower left", fontsize="small")

# The trials factor is no fixed number of independent places: at large Z it grows in proportion to Z.
# Upcrossings are made for rare excesses, and fall a little short at small Z.
z, tested = np.linspace(0.5, 5, 100), np.arange(1, 3.1, 0.5)
trials, errors = floating_tail(tested**2) / norm.sf(tested)
slope = np.sqrt(2 * np.pi) * result.upcrossings * np.exp(result.level / 2)
right.errorbar(tested, trials, errors, fmt="s", color="C1", label="Toys")
right.plot(z, global_p(z**2) / norm.sf(z), "C1", label="From upcrossings")
right.plot(z, 1 + slope * z, "k--", label=f"1 + {slope:.1f} Z")
right.set(xlabel="Local Z", ylabel="Trials factor", ylim=(0, None))
right.legend(frameon=False)
figure.savefig("bump_trials.png")

print("local Z  trials factor by toys  by upcrossings")
for local, factor, error in zip(tested, trials, errors, strict=True):
    print(f"{local:7.1f}  {factor:13.2f} +- {error:4.2f}  {global_p(local**2) / norm.sf(local):14.2f}")
