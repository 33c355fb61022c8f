"""Plain, CLs and power-constrained limits side by side. They differ where the data fall below the background."""

import matplotlib.pyplot as plt
import numpy as np

import hepfit as hf

RULES = {"clsb": "Plain", "cls": "CLs", "pcl": "Power-constrained", "both": "Observed and expected"}
s = hf.Parameter("s", 1.0)


def limits(calculator):
    """The observed 95% limit under each rule."""
    return {rule: calculator.upper_limit(rule=rule).observed for rule in RULES}


# A Gaussian measurement of s with the error 1, for which the asymptotic formulae are exact.
model, measured = hf.Model(s + 100, poi="s").least_squares(), np.linspace(-3, 2, 26)
gaussian = [limits(hf.CLsCalculator(model, hf.Histogram([100 + x], variances=[1]), statistic="q_mu")) for x in measured]

# A count over a known background of 3, summed exactly. The likelihood ratio orders outcomes by their count.
model, counts = hf.Model(s + 3, poi="s"), range(7)
poisson = [limits(hf.CLsCalculator(model, n, statistic="fixed_ratio", toys="exact")) for n in counts]

# With no events the plain interval is empty, which is reported as 0. CLs gives 2.996 for any background.
print("n", *(f"{label:>22}" for label in RULES.values()))
for n, row in zip(counts, poisson, strict=True):
    print(n, *(f"{limit:22.3f}" for limit in row.values()))
print(hf.CLsCalculator(model, 0, statistic="fixed_ratio", toys="exact").upper_limit(rule="pcl"))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for (rule, label), dashes, marker in zip(RULES.items(), ("-", "-", "--", ":"), "osx+", strict=True):
    left.plot(measured, [row[rule] for row in gaussian], dashes, label=label)
    right.plot(counts, [row[rule] for row in poisson], marker + dashes, fillstyle="none")
left.set(xlabel="Measured s, with the error 1", ylabel="95% upper limit on s")
right.set(xlabel="Events, with b = 3", ylabel="95% upper limit on s")
left.legend(frameon=False)
figure.savefig("limit_rules.png")
