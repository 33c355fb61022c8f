"""A HistFactory-style model built by hand: templates, a control region and systematic uncertainties.

example.json holds the same model as a HistFactory workspace.
"""

import hepfit as hf

# Modifiers with the same name share one parameter, across samples and channels.
lumi = hf.Lumi(0.02)
top_norm = hf.NormFactor("top_norm")  # free: the control region measures it
diboson_xsec = hf.NormSys("diboson_xsec", up=1.2, down=0.8)

signal_region = [
    hf.Sample(
        "signal",
        [1.0, 3.0, 7.0, 6.0],
        hf.NormFactor("mu"),
        lumi,
        hf.NormSys("efficiency", up=1.08, down=0.92),
    ),
    hf.Sample(
        "top",
        [80.0, 42.0, 17.0, 5.0],
        top_norm,
        # The yields when the jet energy scale moves by one standard deviation.
        hf.HistoSys("jet_scale", up=[82.0, 45.0, 19.0, 6.0], down=[78.0, 39.0, 15.0, 4.2]),
        # The limited size of the simulated samples, as absolute errors.
        hf.StatError([2.5, 1.8, 1.1, 0.6]),
    ),
    hf.Sample("diboson", [20.0, 13.0, 7.0, 3.0], lumi, diboson_xsec, hf.StatError([1.0, 0.8, 0.6, 0.4])),
    # An estimate from data, with an independent error in each bin.
    hf.Sample("fakes", [9.0, 4.0, 1.5, 0.5], hf.ShapeSys("fakes_stat", [2.0, 1.2, 0.6, 0.3])),
]
control_region = [
    hf.Sample(
        "top",
        [520.0, 310.0, 140.0],
        top_norm,
        hf.HistoSys("jet_scale", up=[515.0, 322.0, 152.0], down=[525.0, 298.0, 129.0]),
    ),
    hf.Sample("diboson", [30.0, 20.0, 10.0], lumi, diboson_xsec),
]
model = hf.Model({"signal_region": signal_region, "control_region": control_region}, poi="mu")
data = {"signal_region": [121, 62, 31, 11], "control_region": [598, 371, 169]}

# Before the fit, the errors are those of the constraints alone.
print(hf.yield_table(model, data), end="\n\n")
hf.plot.prediction(model, data).savefig("templates_prefit.png")

fit = model.fit(data)
yields = hf.yield_table(fit)
print(fit, yields, sep="\n\n", end="\n\n")
hf.plot.fit(fit, band=True, lower="ratio").savefig("templates_fit.png")
hf.plot.pulls(fit).savefig("templates_pulls.png")
hf.plot.correlation(fit).savefig("templates_correlation.png")

# Which nuisance parameters move mu most.
ranking = hf.ranking(model, data)
print(ranking.top(5))
hf.plot.ranking(ranking).savefig("templates_ranking.png")

# What the systematic uncertainties cost: fix them at their fitted values, and scan again.
stat_only = model.fix({name: fit.values[name] for name in fit.free if name not in ("mu", "top_norm")})
scans = {
    "All uncertainties": hf.ProfileCalculator(model, data).scan(),
    "Statistical only": hf.ProfileCalculator(stat_only, data).scan(),
}
hf.plot.profile(scans).savefig("templates_profile.png")

cls = hf.CLsCalculator(model, data)
limit = cls.upper_limit()
print("", limit, sep="\n")
hf.plot.cls(cls.scan(), log=True).savefig("templates_cls.png")
