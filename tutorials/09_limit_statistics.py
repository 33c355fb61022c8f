"""The statistics q_mu and q~_mu for s = 6 and b = 9, by toys and by the asymptotic formulae."""

import matplotlib.pyplot as plt
from scipy.stats import norm

import hepfit as hf

mu, b = hf.Parameter("mu", 1.0, bounds=(0, None)), hf.Parameter("b", 9.0, bounds=(0, None))
model = hf.Model({"on": 6 * mu + b, "off": b}, poi="mu")

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
sizes = {}
for statistic, ax in zip(("q_mu", "qtilde_mu"), axes, strict=True):
    check = hf.check_asymptotics(model, statistic=statistic, mu=1, toys=1_000_000, rng=1)
    print(check, end="\n\n")
    hf.plot.asymptotics(check, ax=ax)

    # How often is a true signal rejected by the cut q > 2.71, which is 5% for a half chi-square?
    sizes[statistic] = hf.sample_statistic(model, statistic, mu=1, toys="exact").tail(norm.isf(0.05) ** 2).p
    print(f"Exact size of the cut at 2.71: {sizes[statistic]:.2%}", end="\n\n")
figure.savefig("limit_statistics.png")

# With data, the same distributions give CLs.
data = {"on": 8, "off": 9}
test = hf.CLsCalculator(model, data, toys=100_000, rng=1).test(1)
print(test, hf.CLsCalculator(model, data).test(1), sep="\n\n")
hf.plot.distributions(test).savefig("limit_test.png")
