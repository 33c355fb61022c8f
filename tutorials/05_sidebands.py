"""Fit the sidebands of a blinded spectrum, and predict the background in the window."""

import hepfit as hf

mass = hf.Observable("mass", 100, 160, unit="GeV")
n_bkg = hf.Parameter("n_bkg", 2000, bounds=(0, None))
background = hf.Exponential(mass, slope=hf.Parameter("slope", -0.03), name="Background")
signal = hf.Gaussian(mass, mean=125.0, sigma=1.5, name="Signal")
data = hf.Model(90 * signal + n_bkg * background).generate(rng=1)

# The blinded model never looks at events in the window. Its yield still refers to the whole range.
window = (120, 130)
fit = hf.Model(n_bkg * background).blind(window).fit(data)
print(fit, end="\n\n")

# The error of the prediction holds those of the yield and the slope, and their correlation.
predicted = hf.yields_in(fit, window)
print(predicted, end="\n\n")

# Any other expression works too, such as the factor that takes the sidebands' count to the window's.
share = background.marginal({"mass": window})
print(hf.propagate(fit, {"transfer factor": share / (1 - share)}), end="\n\n")

hf.plot.fit(fit, band=True).savefig("sidebands_fit.png")
region = hf.contour(fit, "n_bkg", "slope")
print(region)
hf.plot.contour(region).savefig("sidebands_contour.png")
