"""Formulae from text, and yields that are functions of several parameters."""

import math
import random

import numpy as np
import pytest

import hepfit as hf

P = hf.Parameter
X = hf.Observable("m", 1, 9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a^2 + 2*b**2", 14),
        ("2^3^2", 512),
        ("2^-1 + 1/2", 1),
        ("!0 + 1", 2),
        ("1 || 0 && 0", 1),
        ("(a < b && b <= 3) + (a == 2) + (a != 2)", 2),
        ("TMath::Exp(1) * TMath::Pi() / pi", math.e),
        ("pow(abs(-a), max(b, min(1, 2)))", 8),
        ("TMath::Gaus(1, 0.5, 2)", math.exp(-1 / 32)),
        ("where(a > b, 1, .5e1)\n + lambda * @0", 54),
        ("+".join(["a"] * 1500), 3000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_values(text, expected):
    assert hf.formula(text, P("lambda", 7), a=P("a", 2), b=3).evaluate() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a + c", r"'a \+ c', at character 5: no argument named 'c'"),
        ("a^2 * foo(a)", "character 7: no function named 'foo'"),
        ("a^2 * / a", "character 7: an operand or an operator"),
        ("exp(a, a)", "exp takes 1 argument, not 2"),
        ("2 a", "character 3: an operator is missing"),
        ("exp(a", "character 4: this bracket is never closed"),
        ("a ? 1 : 2", "write where"),
        ("x[0]", "write @0"),
        ("0 < a < 1", "chain of comparisons"),
        ("a.real", "'.' is not allowed"),
        ("", "operand is expected"),
        ("1e999", "too large"),
        ("(" * 51 + "a" + ")" * 51, "nested more than 50"),
        ("-" * 3900 + "a", "nested more than 50"),
        ("a^" * 1900 + "a", "nested more than 50"),
        ("a+" * 3000 + "a", "more than 4000"),
        ("a" * 10**6, "longer than 20000"),
    ],
    ids=lambda value: value[:20],
)
def test_errors(text, message):
    with pytest.raises(hf.ModelError, match=message):
        hf.formula(text, a=1.0)


def test_random_text_gives_a_number_or_our_error():
    words = [*"aa12(()),+-*/^<>!.=[?é\0\n", "**", "&&", "||", "==", "exp(", "pow(", "TMath::Pi(", "@0", "@7", "if"]
    rng, accepted = random.Random(1), 0
    for _ in range(20_000):
        try:
            value = hf.formula("".join(rng.choices(words, k=rng.randint(1, 8))), 2.0, a=P("a", 1)).evaluate()
        except hf.ModelError:
            continue
        accepted += isinstance(value, float)
    assert accepted > 300


@pytest.mark.parametrize(
    ("text", "evident"),
    [
        ("exp(-m / a) * (1 + (a*x)^2) + abs(a)", True),
        ("(1 - m/13)^a / m^a", True),
        ("1 + cos(a * m)", True),
        ("1 + a * m", False),
        ("(m - 2)^3", False),
        ("(m - 2)^a", False),
        ("exp(m) / (m - 2)", False),
        ("exp(m) - exp(a)", False),
    ],
)
def test_evidently_non_negative(text, evident):
    assert hf.FormulaPDF(X, text, a=P("a", 1)).non_negative is evident


def test_pdf_errors_name_the_pdf():
    with pytest.raises(hf.ModelError, match=r"bkg: formula .* no argument named 'tau'"):
        hf.FormulaPDF(X, "exp(-m / tau)", name="bkg")
    with pytest.raises(hf.ModelError, match=r"bkg: .*negative"):
        hf.FormulaPDF(X, "m - 2", name="bkg").sample(10)


def _fit_yields(texts, parameters, counts):
    """One flat channel for each yield, so that the best fit reproduces the counts."""
    channels = [hf.Channel(f"c{k}", hf.formula(text, *parameters) * hf.Uniform(X)) for k, text in enumerate(texts)]
    return hf.Model(channels).fit({f"c{k}": hf.Histogram([count], [1, 9]) for k, count in enumerate(counts)})


@pytest.mark.parametrize(("start", "sign"), [(0, 1), (1, 1), (30, 1), (0, -1), (1, -1), (30, -1)])
def test_interference(start, sign):
    texts = [f"r * (100 + 40*mu + {sign * 10}*sqrt(mu))", "200 * r"]
    fit = _fit_yields(texts, [P("mu", start, bounds=(0, None)), P("r", 1)], [260 + 20 * sign, 200])
    assert fit.valid
    assert fit.values["mu"] == pytest.approx(4, rel=1e-4)


@pytest.mark.parametrize("linear", [0, 30])
def test_quadratic_couplings_from_zero(linear):
    texts = [f"100 + {linear}*c + 20*c^2", f"50 + {linear}*d + 10*d^2 + 5*c^2"]
    fit = _fit_yields(texts, [P("c", 0), P("d", 0)], [180 + 2 * linear, 80 + linear])
    assert fit.valid
    np.testing.assert_allclose([abs(fit.values["c"]), abs(fit.values["d"])], [2, 1], rtol=1e-4)
