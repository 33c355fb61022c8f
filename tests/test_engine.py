"""The minimiser on awkward models, and the linear algebra under it."""

import numpy as np
import pytest
from random_models import random_model

import hepfit as hf
from hepfit.engine.curvature import Curvature, Factor
from hepfit.engine.minimize import minimize


@pytest.mark.parametrize("seed", range(40))
def test_random_models_end_no_higher_than_other_starts_and_minuit(seed):
    model, data = random_model(seed)
    fit, rng = model.fit(data), np.random.default_rng(seed)
    assert fit.valid
    assert fit.nll <= model.fit(data, minimizer="minuit").nll + 1e-4
    for _ in range(5):
        start = {name: rng.normal(0, 1.3) if name.startswith("alpha") else v for name, v in fit.values.items()}
        assert fit.nll <= model.fit(data, start=start).nll + 1e-4


@pytest.mark.parametrize("seed", range(5))
def test_a_batch_equals_its_rows_fitted_alone(seed):
    model, data = random_model(seed)
    likelihood = model.likelihood(data)
    toys = likelihood.sample(likelihood.start, 30, np.random.default_rng(seed))
    together = minimize(toys, toys.task())
    alone = [model.fit(toys.dataset(index)).values["mu"] for index in range(len(toys))]
    assert together.converged.all()
    assert together.x[:, toys.positions["mu"]] == pytest.approx(alone, rel=1e-4, abs=1e-4 * np.std(alone))


@pytest.mark.parametrize(("rows", "shared", "slots"), [(1, 4, 1), (1, 12, 3), (30, 3, 2), (2, 0, 2), (1, 1, 1)])
def test_eliminating_per_bin_parameters_matches_dense_algebra(rows, shared, slots):
    rng, bins = np.random.default_rng(0), 5
    size = shared + slots * bins
    # Each bin's rows of the Jacobian touch the shared parameters and that bin's own.
    touches = np.hstack([np.ones((bins, shared)), np.tile(np.eye(bins), slots)]).repeat(8, axis=0)
    jacobian = rng.normal(size=(rows, *touches.shape)) * touches
    dense = jacobian.mT @ jacobian
    local = np.einsum("rlbmb->rlmb", dense[:, shared:, shared:].reshape(rows, slots, bins, slots, bins))
    curvature = Curvature(
        dense[:, :shared, :shared], dense[:, shared:, :shared].reshape(rows, slots, bins, shared), local
    )
    ridge, vectors = rng.random((rows, size)), rng.normal(size=(rows, 2, size))
    inverse = np.linalg.inv(dense + ridge[:, None] * np.eye(size))
    factor = Factor(curvature, ridge)
    assert factor.ok.all()
    assert curvature.times(vectors) == pytest.approx(vectors @ dense)
    assert factor.solve(vectors) == pytest.approx(vectors @ inverse)
    first = Factor(curvature.take(slice(1)), ridge[:1])
    assert first.inverse() == pytest.approx(inverse[0])
    assert first.inverse_diagonal() == pytest.approx(inverse[0].diagonal())
    assert not Factor(curvature, ridge - 1e3).ok.any()


def test_a_start_on_a_saddle_is_left():
    coupling = hf.Parameter("g", 0.0)
    fit = hf.Model(10 + coupling**2).fit(19)
    assert fit.valid
    assert abs(fit.values["g"]) == pytest.approx(3)


def test_an_empty_bin_is_a_wall():
    # The second bin would rather have mu = -4, where the first would expect -3 events.
    mu = hf.Parameter("mu", 1.0)
    fit = hf.Model({"empty": mu + 1, "low": mu + 10}).fit({"empty": 0, "low": 3})
    assert fit.valid
    assert -1 <= fit.values["mu"] < -1 + 1e-6
    assert any("reaches zero" in flag for flag in fit.flags)


def test_a_curved_wall_is_followed():
    a, b = hf.Parameter("a", 0.0), hf.Parameter("b", 0.0)
    constraints = [hf.GaussianConstraint(a, 3.0, 1.0), hf.GaussianConstraint(b, 4.0, 1.0)]
    fit = hf.Model(1 - a**2 - b**2, constraints=constraints).fit(0)
    assert fit.converged
    assert [fit.values["a"], fit.values["b"]] == pytest.approx([0.6, 0.8], abs=1e-5)
