"""HistFactory JSON as a RooWorkspace, built by the factory behind `hist2workspace`."""

import numpy as np
import ROOT

HistFactory = ROOT.RooStats.HistFactory
ROOT.TH1.AddDirectory(False)


def root_workspace(document):
    config = document["measurements"][0]["config"]
    settings = {parameter["name"]: parameter for parameter in config["parameters"]}
    observed = {observation["name"]: observation["data"] for observation in document["observations"]}
    measurement = HistFactory.Measurement("benchmark")
    measurement.SetPOI(config["poi"])
    measurement.SetLumi(1.0)
    measurement.SetLumiRelErr(settings["lumi"]["sigmas"][0] if "lumi" in settings else 0.1)
    for entry in document["channels"]:
        channel = HistFactory.Channel(entry["name"])
        channel.SetData(_histogram(observed[entry["name"]]))
        # By default ROOT drops MC statistics below 5%, which is another likelihood than the file's.
        channel.SetStatErrorConfig(0.0, "Gaussian")
        for sample in entry["samples"]:
            channel.AddSample(_sample(sample, settings))
        measurement.AddChannel(channel)
    workspace = HistFactory.HistoToWorkspaceFactoryFast.MakeCombinedModel(measurement)
    fixed = [name for name, setting in settings.items() if setting.get("fixed")]
    for name in fixed if "lumi" in settings else [*fixed, "lumi"]:
        if variable := workspace.var("Lumi" if name == "lumi" else name) or workspace.var(f"alpha_{name}"):
            variable.setConstant(True)
    return workspace


def _sample(entry, settings):
    nominal = np.array(entry["data"], float)
    sample = HistFactory.Sample(entry["name"])
    sample.SetHisto(_histogram(nominal))
    sample.SetNormalizeByTheory(False)
    for modifier in entry["modifiers"]:
        name, data = modifier["name"], modifier["data"]
        match modifier["type"]:
            case "lumi":
                sample.SetNormalizeByTheory(True)
            case "normfactor":
                setting = {"inits": [1], "bounds": [[0, 10]]} | settings.get(name, {})
                sample.AddNormFactor(name, setting["inits"][0], *setting["bounds"][0])
            case "normsys":
                sample.AddOverallSys(name, data["lo"], data["hi"])
            case "histosys":
                variation = HistFactory.HistoSys()
                variation.SetName(name)
                variation.SetHistoLow(_histogram(data["lo_data"]))
                variation.SetHistoHigh(_histogram(data["hi_data"]))
                sample.AddHistoSys(variation)
            case "staterror":
                sample.SetHisto(_histogram(nominal, errors=data))
                sample.ActivateStatError()
            case "shapesys":
                shape = HistFactory.ShapeSys()
                shape.SetName(name)
                shape.SetConstraintType(HistFactory.Constraint.Poisson)
                shape.SetErrorHist(_histogram(data / nominal))
                sample.AddShapeSys(shape)
            case other:
                raise NotImplementedError(f"modifier type {other!r}")
    return sample


def _histogram(contents, errors=()):
    histogram = ROOT.TH1D("histogram", "", len(contents), 0, len(contents))
    for index, content in enumerate(contents, 1):
        histogram.SetBinContent(index, content)
    for index, error in enumerate(errors, 1):
        histogram.SetBinError(index, error)
    # HistFactory deletes the histograms that it is given.
    ROOT.SetOwnership(histogram, False)
    return histogram
