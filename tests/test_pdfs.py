"""The suite that every PDF of pdf_cases.py passes, on ordinary, far-off, tiny and huge ranges."""

import functools
import itertools

import numpy as np
import pdf_cases
import pdf_cases_composition
import pdf_cases_continua
import pdf_cases_convolution
import pdf_cases_peaks
import pytest
from differences import assert_exact_derivatives
from pdf_cases import LENGTH, Frame
from scipy import stats

import hepfit as hf

CASES = (
    pdf_cases.CASES
    | pdf_cases_peaks.CASES
    | pdf_cases_continua.CASES
    | pdf_cases_composition.CASES
    | pdf_cases_convolution.CASES
)

FRAMES = {"plain": Frame(0, 1), "far": Frame(5000, 1), "tiny": Frame(0, 1e-9), "huge": Frame(0, 1e9)}
EDGES = np.array([0, 0.5, 2, 3.7, 4, 5.5, 7, 9.9, 10])
COUNTS = np.array([3, 11, 25, 0, 19, 12, 6, 1])
POINTS = np.array([0, 0.2, 0.9, 1.7, 2.4, 3.1, 3.6, 3.9, 4.6, 5.2, 6.6, 7.3, 9.4, 10])

pytestmark = [
    pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES),
    pytest.mark.parametrize("name", CASES),
]


@functools.cache
def built(name, frame):
    return CASES[name].build(frame)


@functools.cache
def areas(name):
    return np.array([CASES[name].area(*ends) for ends in itertools.pairwise(EDGES)])


def test_density(name, frame):
    pdf, expected = built(name, frame), CASES[name].shape(POINTS) / areas(name).sum()
    np.testing.assert_allclose(pdf.pdf(frame.at(POINTS)) * frame.scale, expected, rtol=1e-8)
    assert pdf.pdf(frame.at(np.array([-0.1, LENGTH + 0.1]))).tolist() == [0, 0]


def test_integrals(name, frame):
    pdf, edges, shares = built(name, frame), frame.at(EDGES), areas(name) / areas(name).sum()
    assert pdf.integral(-np.inf, np.inf) == pytest.approx(1, rel=1e-9)
    np.testing.assert_allclose(pdf.integral(edges[:-1], edges[1:]), shares, rtol=1e-8)
    np.testing.assert_allclose(pdf.cdf(edges[1:]), shares.cumsum(), rtol=1e-8)


def test_samples(name, frame):
    drawn = built(name, frame).sample(40_000, rng=1)["x"]
    counts = np.histogram(drawn, frame.at(EDGES))[0]
    assert stats.chisquare(counts, 40_000 * areas(name) / areas(name).sum()).pvalue > 1e-4
    assert stats.kstest(drawn[:500], built(name, frame).cdf).pvalue > 1e-4


@pytest.mark.parametrize("binned", [False, True], ids=["unbinned", "binned"])
def test_likelihood(name, frame, binned):
    model, total = hf.Model(hf.Parameter("events", 60) * built(name, frame)), areas(name).sum()
    if binned:
        data = hf.Histogram(COUNTS, frame.at(EDGES))
        expected = -stats.poisson.logpmf(COUNTS, 60 * areas(name) / total).sum()
    else:
        data = frame.at(POINTS)
        expected = 60 - np.log(60 * CASES[name].shape(POINTS) / total / frame.scale).sum()
    assert model.nll(data) == pytest.approx(expected, rel=1e-8)
    assert_exact_derivatives(model, data, steps={key: frame.step(p) for key, p in model.parameters.items()})
