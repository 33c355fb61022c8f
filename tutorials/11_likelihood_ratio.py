"""The statistic q = -2 ln(L(s+b) / L(b)): toys against its Gaussian approximation, and against the FFT."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import ndtr

import hepfit as hf

mu, b = hf.Parameter("mu", 1.0), hf.Parameter("b", 20.0, bounds=(0, None))
on_off = hf.Model({"on": 10 * mu + b, "off": b}, poi="mu")
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")

# With b profiled, each hypothesis has its own sigma. These data put b at 20 for the hypothesis in question.
# The counts are whole numbers, so q is lumpy: the toys stray from the Gaussian in the bins beside zero.
edges = np.linspace(-16, 16, 33)
for name, on, colour in (("background", 20, "C0"), ("signal", 30, "C1")):
    gaussian, toys = (
        getattr(hf.CLsCalculator(on_off, {"on": on, "off": 20}, statistic="ratio", toys=n, rng=1).test(1), name)
        for n in (None, 200_000)
    )
    print(f"{name}: mean {toys.mean:.2f} and variance {toys.variance:.2f} by toys", gaussian, sep="\n", end="\n\n")
    left.hist(toys.values, edges, weights=toys.probabilities, color=colour, alpha=0.4, label=f"{name}, toys")
    left.stairs(gaussian.density(edges), edges, color=colour, label=f"{name}, Gaussian")
left.set(xlabel="q, profiled", ylabel="probability density", ylim=(0, 0.19))
left.legend(ncols=2)

# With nothing to profile, the FFT goes on where the toys run out.
model = hf.Model({"tight": 3 * mu + 1, "loose": 1.5 * mu + 4}, poi="mu")
data = {"tight": 9, "loose": 8}
fft = hf.CLsCalculator(model, data, statistic="fixed_ratio")
significance = fft.significance(1)
print(significance, fft.upper_limit(), sep="\n\n")

null = fft.test(1).background
sampled = hf.CLsCalculator(model, data, statistic="fixed_ratio", toys=2_000_000, rng=1).test(1).background
values = np.linspace(-32, 8, 41)
right.semilogy(values, [null.tail(q, upper=False).p for q in values], label="FFT")
# A tail that rests on a toy or two has no error that a log axis can show.
tails = {q: sampled.tail(q, upper=False) for q in values}
reached = [(q, tail.p, tail.error) for q, tail in tails.items() if not tail.bound and tail.error < 0.6 * tail.p]
right.errorbar(*np.transpose(reached), fmt="k.", label="2 million toys")
right.axhline(ndtr(-5), color="grey", linestyle=":", label="five sigma")
right.set(xlabel="q, fixed", ylabel="P(Q ≤ q) without signal")
right.legend()
figure.savefig("likelihood_ratio.png")
