"""Search for a peak on a falling background: fit, significance, interval and limit."""

import matplotlib.pyplot as plt

import hepfit as hf

# The model is a sum of shapes, each with its expected number of events.
mass = hf.Observable("mass", 100, 160, unit="GeV")
n_sig = hf.Parameter("n_sig", 60, bounds=(0, None))
n_bkg = hf.Parameter("n_bkg", 2000, bounds=(0, None))
peak = hf.Gaussian(mass, mean=hf.Parameter("mh", 125, fixed=True), sigma=2.0, name="Signal")
continuum = hf.Exponential(mass, slope=hf.Parameter("slope", -0.03), name="Background")
model = hf.Model(n_sig * peak + n_bkg * continuum, poi="n_sig")

# Your own data can be an array, a data frame or a histogram.
data = model.generate(rng=1)
fit = model.fit(data)
print(fit, end="\n\n")
hf.plot.fit(fit).savefig("quickstart_fit.png")

# Is there a signal, and how large is it? The background's parameters are refitted at each value of n_sig.
profile = hf.ProfileCalculator(model, data)
significance = profile.significance()
interval = profile.interval(cl=0.68)
print(significance, interval, sep="\n\n", end="\n\n")
hf.plot.profile(profile.scan()).savefig("quickstart_profile.png")

# What should the experiment expect if the declared 60 signal events are there? This needs no data.
expected = hf.AsimovCalculator(model).significance()
print(expected, end="\n\n")

# How much signal is excluded? The band shows the limits that experiments without a signal would set.
cls = hf.CLsCalculator(model, data)
limit = cls.upper_limit(cl=0.95)
print(limit)
scan = cls.scan()
hf.plot.cls(scan).savefig("quickstart_cls.png")

# Plots can also go on axes of your own.
figure, axes = plt.subplot_mosaic(
    [["fit", "cls"], ["pulls", "cls"]], height_ratios=(3, 1), figsize=(9, 3.7), layout="constrained"
)
hf.plot.fit(fit, ax=(axes["fit"], axes["pulls"]))
hf.plot.cls(scan, ax=axes["cls"])
figure.savefig("quickstart.png", dpi=100)
