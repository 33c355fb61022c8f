"""Measure a lifetime with sWeights from a mass fit, and compare with a fit of both observables."""

import hepfit as hf

mass = hf.Observable("mass", 5.0, 5.6, unit="GeV")
time = hf.Observable("time", -1, 10, unit="ps")
n_sig, n_bkg = hf.Parameter("n_sig", 2000), hf.Parameter("n_bkg", 6000)
peak = hf.Gaussian(mass, mean=hf.Parameter("mean", 5.28), sigma=hf.Parameter("sigma", 0.03), name="Signal")
continuum = hf.Exponential(mass, slope=hf.Parameter("slope", -2.0), name="Background")
decay = hf.Decay(time, lifetime=hf.Parameter("tau", 1.5), sigma=0.2)
prompt = hf.Decay(time, lifetime=hf.Parameter("tau_bkg", 0.5), sigma=0.2)

# Mass and time are independent within each species, as sWeights require.
both = hf.Model(n_sig * (peak * decay) + n_bkg * (continuum * prompt))
data = both.generate(rng=1)["main"]

# The mass alone tells signal from background.
mass_fit = hf.Model(n_sig * peak + n_bkg * continuum).fit(data)
weights = hf.sweights(mass_fit, data)
print(mass_fit, weights, sep="\n\n", end="\n\n")
hf.plot.fit(mass_fit).savefig("sweights_mass.png")

# The weighted times are distributed like the signal's, so the background's need no model.
# The sandwich error takes the mass shapes as known.
time_fit = hf.Model(decay).fit(weights.events("Signal", data))
print(time_fit, end="\n\n")
hf.plot.fit(time_fit, band=True).savefig("sweights_time.png")

# A fit of both observables is more precise, and relies on the model of the background's times.
full_fit = both.fit(data)
print(hf.propagate(full_fit, "tau"))
