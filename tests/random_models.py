"""A seeded generator of HistFactory models with awkward features."""

import numpy as np

import hepfit as hf


def random_model(seed):
    """A model and data: empty bins, one-sided and 90% systematics, and any scale of yields and signal."""
    rng = np.random.default_rng(seed)
    size, signal_scale = 10 ** rng.uniform(-1, 7), 10 ** rng.uniform(-6, 6)
    channels = {}
    for c in range(rng.integers(1, 4)):
        bins = rng.integers(1, 6)
        signal = np.sqrt(size) * rng.uniform(0.1, 2, bins) / signal_scale
        samples = [hf.Sample("signal", signal, hf.NormFactor("mu"), *_systematics(rng, signal, 0.15))]
        for s in range(rng.integers(1, 4)):
            nominal = size * 10 ** rng.uniform(-2, 1, bins) * (rng.random(bins) > 0.1 * s)
            modifiers = _systematics(rng, nominal, 0.35)
            if rng.random() < 0.4:
                modifiers.append(hf.StatError(nominal * rng.uniform(0.01, 0.5, bins)))
            if rng.random() < 0.2:
                modifiers.append(hf.ShapeSys(f"shape_{c}_{s}", nominal * rng.uniform(0.01, 0.9, bins)))
            samples.append(hf.Sample(f"background_{s}", nominal, *modifiers))
        channels[f"channel_{c}"] = samples
    model = hf.Model(channels, poi="mu")
    truth = {name: rng.uniform(-1, 1) for name in model.parameters if name.startswith("alpha")}
    truth["mu"] = signal_scale * rng.choice([0, 1, 3])
    try:
        return model, model.generate(truth, rng=rng)
    except hf.ModelError:
        return model, model.generate({"mu": truth["mu"]}, rng=rng)


def _systematics(rng, nominal, chance):
    modifiers = []
    for name in (f"alpha_{k}" for k in range(5)):
        if rng.random() < chance:
            size = rng.choice([0.02, 0.1, 0.3, 0.9])
            side = 1 if rng.random() < 0.25 else -1
            if rng.random() < 0.5:
                modifiers.append(hf.NormSys(name, 1 + size, 1 + side * size * rng.uniform(0.5, 1)))
            else:
                shift = size * rng.uniform(-1, 1, len(nominal))
                down = 1 + side * shift * rng.uniform(0.5, 1, len(nominal))
                modifiers.append(hf.HistoSys(name, nominal * (1 + shift), nominal * down))
    return modifiers
