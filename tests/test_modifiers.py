"""Modifiers against a slow twin that applies HistFactory's definitions one at a time."""

import functools
import math

import numpy as np
import pytest
from differences import assert_exact_derivatives, hessian
from scipy import optimize, stats
from scipy.special import gammaln, xlogy

import hepfit as hf


def shift(code, alpha, nominal, up, down):
    a, b = (up + down) / 2 - nominal, (up - down) / 2
    if code == "2":
        end = min(max(alpha, -1), 1)
        return a * end**2 + b * end + (2 * a * end + b) * (alpha - end)
    if code == "4p" and abs(alpha) < 1:
        return alpha * (b + a * (3 * alpha**5 - 10 * alpha**3 + 15 * alpha) / 8)
    return alpha * (b + a * np.sign(alpha))


@functools.cache
def matched_polynomial(up, down):
    rows = [[math.perm(i, m) * end ** (i - m) for i in range(1, 7)] for end in (1, -1) for m in range(3)]
    ends = [v * (end * math.log(v)) ** m - (m == 0) for end, v in ((1, up), (-1, down)) for m in range(3)]
    return np.linalg.solve(rows, ends)


def factor(code, alpha, up, down):
    if code == "4" and abs(alpha) < 1:
        return 1 + sum(c * alpha**i for i, c in enumerate(matched_polynomial(up, down), start=1))
    return up**alpha if alpha >= 0 else down**-alpha


def poisson(n, mean):
    return np.sum(mean - xlogy(n, mean) + gammaln(np.add(n, 1)))


def normal(observed, mean, sigma):
    return np.sum(0.5 * ((observed - mean) / sigma) ** 2 + np.log(sigma * math.sqrt(2 * math.pi)))


class Twin:
    """A model and its slow copy. `channels` maps names to {sample: (nominal, *modifiers)}."""

    def __init__(self, channels):
        self.channels = channels
        samples = {c: [hf.Sample(s, *spec) for s, spec in specs.items()] for c, specs in channels.items()}
        self.model = hf.Model(samples)
        self.free = [name for name, parameter in self.model.parameters.items() if not parameter.fixed]

    def predict(self, values):
        """The yields by channel and sample, and the NLL of the constraints."""
        yields, constraints = {}, {}
        for channel, samples in self.channels.items():
            yields[channel] = {}
            for sample, (nominal, *modifiers) in samples.items():
                nominal, shifts, factors = np.array(nominal, dtype=float), 0, 1
                for m in modifiers:
                    name = m.name or f"staterror_{channel}"
                    if isinstance(m, hf.HistoSys):
                        shifts += shift(m.interpolation, values[name], nominal, m.up, m.down)
                    elif isinstance(m, hf.NormSys):
                        factors *= factor(m.interpolation, values[name], m.up, m.down)
                    elif isinstance(m, hf.NormFactor | hf.Lumi):
                        factors *= values[name]
                    else:
                        gammas = np.array([values.get(f"{name}[{i}]", 1) for i in range(len(nominal))])
                        factors = factors * gammas
                    if isinstance(m, hf.HistoSys | hf.NormSys):
                        constraints[name] = normal(0, values[name], 1)
                    elif isinstance(m, hf.Lumi):
                        constraints[name] = normal(1, values[name], m.uncertainty)
                    elif isinstance(m, hf.ShapeSys | hf.StatError):
                        constraints[name] = self.per_bin_constraint(samples, m, gammas)
                yields[channel][sample] = (nominal + shifts) * factors
        return yields, sum(constraints.values())

    @staticmethod
    def per_bin_constraint(samples, modifier, gammas):
        pool = [(n, m.errors) for n, *modifiers in samples.values() for m in modifiers if m.name == modifier.name]
        total, error = np.sum([n for n, _ in pool], axis=0), np.sqrt(sum(e**2 for _, e in pool))
        width = np.array([e / n if e and n else 1 for n, e in zip(total, error, strict=True)])
        if modifier.constraint == "gaussian":
            return normal(1, gammas, width)
        return poisson(width**-2, gammas * width**-2)

    def nll(self, data, x):
        yields, constraints = self.predict(dict(zip(self.free, x, strict=True)))
        return constraints + sum(poisson(data[c], sum(samples.values())) for c, samples in yields.items())

    def point(self, rng, spread):
        """Factors near one, and systematics that stay clear of the joints at 0 and +-1."""
        return {
            name: rng.uniform(0.8, 1.2)
            if self.model.parameters[name].value
            else rng.choice([-1, 1]) * spread * rng.uniform(0.7, 0.95)
            for name in self.free
        }


NOMINAL, UP, DOWN, ERRORS = [50, 30, 20], [57, 31, 18], [46, 27, 23], [4, 3, 2.5]


def beside_signal(*modifiers):
    return {"A": {"signal": ([3, 9, 5], hf.NormFactor("mu")), "background": (NOMINAL, *modifiers)}}


def control_region(*modifiers):
    return {"C": {"other": ([20, 30, 10], hf.StatError([2, 1, 1])), "fakes": ([80, 70, 60], *modifiers)}}


SPECS = {
    **{f"normsys-{c}": beside_signal(hf.NormSys("a", 1.3, 0.9, interpolation=c)) for c in ("1", "4")},
    **{f"histosys-{c}": beside_signal(hf.HistoSys("a", UP, DOWN, interpolation=c)) for c in ("0", "2", "4p")},
    **{f"shapesys-{c}": beside_signal(hf.ShapeSys("g", ERRORS, constraint=c)) for c in ("poisson", "gaussian")},
    **{f"staterror-{c}": beside_signal(hf.StatError(ERRORS, constraint=c)) for c in ("poisson", "gaussian")},
    "lumi": beside_signal(hf.Lumi(0.03)),
    "zero-errors": beside_signal(hf.ShapeSys("g", [4, 0, 2]), hf.StatError([0, 3, 2])),
    "shared-shapefactor": beside_signal(hf.ShapeFactor("f")) | control_region(hf.ShapeFactor("f")),
    "stacked-per-bin": beside_signal(
        hf.ShapeFactor("f"),
        hf.ShapeSys("g", ERRORS),
        hf.ShapeSys("h", [1, 2, 3]),
        hf.StatError(ERRORS),
        hf.HistoSys("a", UP, DOWN),
    )
    | control_region(hf.ShapeFactor("f"), hf.StatError([5, 4, 3]), hf.NormSys("a", 1.1, 0.85)),
    "mixed-codes-uneven-channels": {
        "A": {
            "signal": (
                [3, 9, 5],
                hf.NormFactor("mu"),
                hf.Lumi(0.02),
                hf.NormSys("a", 1.1, 0.8, interpolation=1),
            ),
            "top": (
                NOMINAL,
                hf.NormFactor("k"),
                hf.HistoSys("a", UP, DOWN, interpolation=2),
                hf.NormSys("a", 1.05, 0.9),
                hf.HistoSys("b", [53, 33, 19], [48, 28, 20.5]),
                hf.StatError(ERRORS),
            ),
            "rare": ([2, 0, 1], hf.StatError([1, 0, 0.5]), hf.ShapeSys("g", [0.5, 0, 0.4]), hf.Lumi(0.02)),
        },
        "B": {"top": ([200], hf.NormFactor("k"), hf.HistoSys("b", [215], [190], interpolation=0))},
        "C": {
            "top": (
                [9, 8, 7, 6, 5],
                hf.NormFactor("k"),
                hf.NormSys("b", 0.9, 1.2),
                hf.ShapeSys("h", [1] * 5),
            ),
            "signal": ([0, 0, 1, 2, 4], hf.NormFactor("mu"), hf.NormFactor("k")),
        },
    },
}
each_spec = pytest.mark.parametrize("name", SPECS)


@functools.cache
def prepared(name):
    twin, rng = Twin(SPECS[name]), np.random.default_rng(3)
    yields, _ = twin.predict(twin.point(rng, 1))
    return twin, {channel: rng.poisson(sum(samples.values())) for channel, samples in yields.items()}


@pytest.mark.parametrize("spread", [0.2, 1, 2.5])
@each_spec
def test_values_and_derivatives(name, spread):
    (twin, data), rng = prepared(name), np.random.default_rng(5)
    point = twin.point(rng, spread)
    mirrored = {key: value if twin.model.parameters[key].value else -value for key, value in point.items()}
    for values in (point, mirrored):
        found = twin.model.yields(values)
        for channel, samples in twin.predict(values)[0].items():
            for sample, expected in samples.items():
                np.testing.assert_allclose(found[channel][sample], expected, rtol=1e-11)
        assert twin.model.nll(data, values) == pytest.approx(twin.nll(data, values.values()), rel=1e-10)
        assert_exact_derivatives(twin.model, data, values)


@each_spec
def test_fit_is_the_twins_minimum(name):
    twin, data = prepared(name)
    fit = twin.model.fit(data)
    start = [twin.model.parameters[key].value for key in twin.free]
    bounds = [(1e-9, None) if value else (None, None) for value in start]
    reference = optimize.minimize(lambda x: twin.nll(data, x), start, bounds=bounds, method="SLSQP", tol=1e-10)
    assert fit.valid
    assert fit.nll == pytest.approx(twin.nll(data, [fit.values[key] for key in twin.free]), abs=1e-8)
    assert fit.nll < reference.fun + 1e-6


@pytest.mark.parametrize("name", ["shapesys-poisson", "zero-errors", "shared-shapefactor", "stacked-per-bin"])
def test_covariance_against_a_dense_hessian(name):
    twin, data = prepared(name)
    # Enough signal to keep mu off its bound.
    data = data | {"A": np.add(data["A"], [9, 27, 15])}
    fit = twin.model.fit(data)
    assert (list(fit.free), fit.at_bound) == (twin.free, ())
    best = np.array([fit.values[key] for key in fit.free])
    expected = np.linalg.inv(hessian(lambda x: twin.nll(data, x), best, 1e-3))
    errors = np.sqrt(expected.diagonal())
    np.testing.assert_allclose([fit.errors[key] for key in fit.free], errors, rtol=1e-3)
    np.testing.assert_allclose(fit.correlation, expected / np.outer(errors, errors), atol=1e-3)


@each_spec
def test_asimov_data_return_the_truth(name):
    twin, _ = prepared(name)
    truth = twin.point(np.random.default_rng(8), 1)
    fit = twin.model.fit(twin.model.asimov(truth))
    assert {key: fit.values[key] for key in truth} == pytest.approx(truth, abs=1e-3)


@pytest.mark.parametrize("start", [0, 0.7, -2])
@pytest.mark.parametrize(
    "modifier",
    [
        hf.NormSys("a", 1.2, 1.1, interpolation=1),
        hf.HistoSys("a", [60, 36, 24], [55, 33, 22], interpolation=0),
    ],
    ids=["code-1", "code-0"],
)
def test_minimum_on_a_corner(modifier, start):
    # Both variations raise a background that is already too high.
    twin, data = Twin(beside_signal(modifier)), {"A": [35, 45, 22]}
    fit = twin.model.fit(data, start={"a": start})
    reference = optimize.minimize_scalar(lambda mu: twin.nll(data, [mu, 0]), bounds=(0, 5), method="bounded")
    assert fit.converged
    assert fit.values["a"] == pytest.approx(0, abs=1e-6)
    assert fit.nll == pytest.approx(reference.fun, abs=1e-6)


@pytest.mark.parametrize("alpha", [-1.7, -0.4, 0.6, 2.0])
@pytest.mark.parametrize("code", ["1", "4"])
def test_pdf_sample_beside_a_template(code, alpha):
    x = hf.Observable("x", 0, 3, bins=3)
    peak = hf.Gaussian(x, hf.Parameter("mean", 1.4), 0.7)
    signal = hf.Sample("signal", 20 * peak, hf.NormFactor("mu"), hf.NormSys("a", 1.3, 0.9, interpolation=code))
    model = hf.Model({"A": [signal, hf.Sample("top", NOMINAL, hf.HistoSys("a", UP, DOWN), hf.StatError(ERRORS))]})
    shares = np.diff(stats.norm.cdf([0, 1, 2, 3], 1.4, 0.7))
    expected = 30 * factor(code, alpha, 1.3, 0.9) * shares / shares.sum() + NOMINAL
    expected += shift("4p", alpha, *np.array([NOMINAL, UP, DOWN]))
    data, values = [55, 48, 21], {"mu": 1.5, "a": alpha}
    nll = poisson(data, expected) + normal(0, alpha, 1) + normal(1, 1, np.divide(ERRORS, NOMINAL))
    assert model.nll(data, values) == pytest.approx(nll, rel=1e-10)
    assert_exact_derivatives(model, data, values)


@pytest.mark.parametrize("seed", [23, 25, 84, 115, 164])
def test_lower_minimum_across_a_corner(seed):
    # With these seeds the likelihood has a shallow minimum on each side of a corner of code 0 or 1.
    rng = np.random.default_rng(seed)
    bins = rng.integers(1, 5)
    nominal = rng.uniform(0.3, 1, bins) * 10 ** rng.uniform(0, 2.5)
    signal = rng.uniform(0, 5, bins), hf.NormFactor("mu")
    factors = rng.uniform(0.85, 1.4), rng.uniform(0.7, 1.15)
    rate = hf.NormSys("a", *factors, interpolation=rng.choice(["1", "4"]))
    variations = nominal * rng.uniform(0.85, 1.25, bins), nominal * rng.uniform(0.8, 1.15, bins)
    shape = hf.HistoSys("h", *variations, interpolation=rng.choice(["0", "2", "4p"]))
    background = nominal, rate, shape, hf.StatError(nominal * rng.uniform(0.02, 0.2, bins))
    twin = Twin({"A": {"signal": signal, "background": background}})
    data = {"A": rng.poisson(nominal * rng.uniform(0.6, 1.4, bins))}
    lowest = min(
        optimize.minimize(
            lambda x: twin.nll(data, x),
            [1, np.mean(a), np.mean(h)] + [1] * bins,
            bounds=[(0, None), a, h] + [(1e-3, None)] * bins,
            method="SLSQP",
            tol=1e-9,
        ).fun
        for a in ((-1, 0), (0, 1))
        for h in ((-1, 0), (0, 1))
    )
    assert twin.model.fit(data).nll < lowest + 1e-4
