"""A peaking background whose simulated mean and width are wrong: the bias, its repair, and what that costs."""

import numpy as np

import hepfit as hf

mass = hf.Observable("mass", 100, 160, unit="GeV", bins=60)
signal = hf.Parameter("n_sig", 1000) * hf.Gaussian(mass, mean=133.0, sigma=2.0, name="Signal")
slopes = [hf.Parameter("c1", -0.3), hf.Parameter("c2", 0.05)]
continuum = hf.Parameter("n_continuum", 20_000) * hf.Chebyshev(mass, coefficients=slopes, name="Continuum")

# The simulation reaches beyond the fitted range, so that a shift has something to bring in.
rng = np.random.default_rng(7)
simulated = rng.normal(123, 4, 1_000_000)
histogram = np.histogram(simulated, np.linspace(90, 170, 81), weights=np.full(len(simulated), 0.01))
template = hf.SplineTemplate(mass, histogram, name="peak")

# Both models know the rate to 10%. The improved one also admits 1 GeV on the mean and 0.5 GeV on the width.
naive = hf.Model(signal + continuum + template.with_uncertainty(rate=0.1), poi="n_sig")
uncertain = template.with_uncertainty(rate=0.1, mean=1.0, width=0.5)
improved = hf.Model(signal + continuum + uncertain, poi="n_sig")
hf.plot.variations(uncertain).savefig("shape_variations.png")

# In nature the peak is 0.8 GeV higher and 0.4 GeV wider. The parameters count standard deviations.
truth = {"peak_mean": 0.8, "peak_width": 0.8}
data = improved.generate(truth, rng=rng)["main"]

fits = {"naive": naive.fit(data), "improved": improved.fit(data)}
for label, fit in fits.items():
    print(f"The {label} fit finds {fit.values['n_sig']:.0f} +- {fit.errors['n_sig']:.0f} signal events of 1000.")
    print(hf.goodness_of_fit(fit), end="\n\n")
    hf.plot.fit(fit).savefig(f"shape_{label}.png")

# The data measure the mean and width far better than they were known. The shift method ignores that: it moves
# each by its error before the fit, to where the model no longer describes the data.
systematics = hf.systematics(fits["improved"])
print(systematics)
