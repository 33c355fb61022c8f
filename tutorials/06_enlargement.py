"""A template that misses the data by eleven standard deviations, repaired order by order."""

import numpy as np

import hepfit as hf

x = hf.Observable("x", 0, 1, bins=50)
centres = (np.arange(50) + 0.5) / 50
simulated = 490 * np.exp(-2 * centres)
template = hf.Template(x, simulated, name="background")

# Nature differs from the simulation by a smooth factor that the analyst does not know.
nature = hf.Template(x, simulated * (0.8 + 1.55 * centres - 1.45 * centres**2))
data = hf.Model(nature).generate(rng=1)

# Each order adds one parameter, and is kept if its likelihood ratio has a p-value below the threshold.
result = hf.enlarge(template, data, threshold=0.1)
print(result, end="\n\n")
hf.plot.enlargement(result).savefig("enlargement_steps.png")

# The same inside a search. The signal floats in every step, so that the correction need not imitate it.
n_sig = hf.Parameter("n_sig", 100, bounds=(0, None))
search = hf.Model(n_sig * hf.Gaussian(x, 0.45, 0.03) + template, poi="n_sig")
repaired = hf.enlarge(template, data, model=search)

# There is no signal in these data. The bad template finds one; the enlarged one does not.
for label, model in {"original": search, "enlarged": repaired.model}.items():
    z = hf.ProfileCalculator(model, data).significance().z
    limit = hf.CLsCalculator(model, data).upper_limit().observed
    print(f"{label}: significance {z:.1f}, n_sig < {limit:.0f} at 95% CL")
