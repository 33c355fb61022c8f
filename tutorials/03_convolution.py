"""Measure the mass of a Z-like resonance and the detector's resolution, with a convolution."""

import hepfit as hf

mass = hf.Observable("mass", 70, 110, unit="GeV")

# The true line shape. It is used beyond the range too, so events may be smeared in from outside.
line = hf.BreitWigner(mass, mean=hf.Parameter("mz", 91.19, bounds=(85, 95)), width=2.4952)

# The resolution is a function of the offset, measured minus true: a core, and a wider part shifted downwards.
sigma = hf.Parameter("sigma", 1.3, bounds=(0.1, 6))
core = hf.Gaussian(mass, mean=0.0, sigma=sigma)
tail = hf.Gaussian(mass, mean=-2.0, sigma=2.5 * sigma)
resolution = hf.Sum([core, tail], fractions=[hf.Parameter("core_fraction", 0.85, bounds=(0, 1))])

# Only the result is normalised on the range. There is no grid to choose.
peak = hf.Convolution(line, resolution, name="Z")
continuum = hf.Exponential(mass, slope=hf.Parameter("slope", -0.05), name="Background")
n_sig = hf.Parameter("n_sig", 9000, bounds=(0, None))
n_bkg = hf.Parameter("n_bkg", 1200, bounds=(0, None))
model = hf.Model(n_sig * peak + n_bkg * continuum, poi="mz")

data = model.generate(rng=1)
fit = model.fit(data)
print(fit, end="\n\n")
hf.plot.fit(fit).savefig("convolution_fit.png")

# The interval on the mass, with the resolution and the background refitted at each value.
print(hf.ProfileCalculator(model, data).interval(cl=0.68))
