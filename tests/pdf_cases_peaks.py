"""Peaks for the shared PDF suite. The relativistic Breit-Wigner cannot be shifted, so test_peaks.py has it."""

import numpy as np
from pdf_cases import Case, bifurcated
from scipy import special, stats

import hepfit as hf

MEAN = 4.3


def peak(kind, lengths, mean=MEAN, **numbers):
    """A builder of `kind` with every argument a parameter."""

    def build(f):
        arguments = {key: f.length(key, value) for key, value in lengths.items()}
        arguments |= {key: hf.Parameter(key, value) for key, value in numbers.items()}
        return kind(f.x, f.position("position", mean), **arguments)

    return build


def ball(t, alpha, n):
    tail = (n / alpha) ** n * np.exp(-0.5 * alpha**2) / (n / alpha - alpha - np.minimum(t, -alpha)) ** n
    return np.where(t > -alpha, np.exp(-0.5 * t * t), tail)


def crystal_ball(alpha, n, mean=MEAN):
    return Case(
        peak(hf.CrystalBall, {"sigma": 1.1}, mean, alpha=alpha, n=n),
        lambda u: ball(np.sign(alpha) * (u - mean) / 1.1, abs(alpha), n),
        (mean - 1.1 * alpha,),
    )


def double_crystal_ball(**widths):
    right = widths.get("sigma_right", 1.1)
    return Case(
        peak(hf.DoubleCrystalBall, widths, alpha_left=1.4, n_left=3.0, alpha_right=1.3, n_right=0.8),
        lambda u: np.where(u < MEAN, ball((u - MEAN) / 1.1, 1.4, 3), ball((MEAN - u) / right, 1.3, 0.8)),
        (MEAN - 1.1 * 1.4, MEAN, MEAN + right * 1.3),
    )


def voigtian(width, sigma, mean=MEAN):
    return Case(
        peak(hf.Voigtian, {"width": width, "sigma": sigma}, mean),
        lambda u: special.voigt_profile(u - mean, sigma, width / 2),
    )


def novosibirsk(tail):
    s = np.arcsinh(tail * np.sqrt(np.log(4))) / np.sqrt(np.log(4))
    return Case(
        peak(hf.Novosibirsk, {"width": 2.0}, tail=tail),
        lambda u: np.exp(-0.5 * (np.log1p(-tail * (u - MEAN) / 2) / s) ** 2),
    )


def landau(t):
    return stats.landau.pdf(t, np.log(np.pi / 2), np.pi / 2)


def decay(sides, directions, bias=MEAN, sigma=1.6):
    return Case(
        lambda f: hf.Decay(
            f.x, f.length("tau", 2.5), f.length("sigma", sigma), f.position("position", bias), sides=sides
        ),
        lambda u: sum(stats.exponnorm.pdf(d * (u - bias), 2.5 / sigma, 0, sigma) for d in directions),
    )


CASES = {
    "crystal-ball": crystal_ball(1.4, 3.0),
    "crystal-ball-right": crystal_ball(-1.4, 0.7),
    "crystal-ball-n-one": crystal_ball(1.4, 1.0),
    "crystal-ball-n-near-one": crystal_ball(1.4, 1 + 1e-9),
    "crystal-ball-tail-only": crystal_ball(1.4, 8.0, mean=12.0),
    "double-crystal-ball": double_crystal_ball(sigma=1.1),
    "double-crystal-ball-two-widths": double_crystal_ball(sigma=1.1, sigma_right=1.9),
    "bifurcated-gaussian": Case(
        peak(hf.BifurcatedGaussian, {"sigma_left": 1.2, "sigma_right": 2.5}),
        lambda u: bifurcated(u, MEAN, 1.2, 2.5),
        (MEAN,),
    ),
    "breit-wigner": Case(peak(hf.BreitWigner, {"width": 1.8}), lambda u: stats.cauchy.pdf(u, MEAN, 0.9)),
    "breit-wigner-tail": Case(peak(hf.BreitWigner, {"width": 8.0}, -20.0), lambda u: stats.cauchy.pdf(u, -20, 4)),
    "voigtian": voigtian(1.5, 0.9),
    "voigtian-mostly-lorentzian": voigtian(2.5, 0.2),
    "voigtian-tail": voigtian(5.0, 1.5, mean=-20.0),
    "johnson-su": Case(
        peak(hf.JohnsonSU, {"lambda_": 1.8}, gamma=-0.6, delta=1.2),
        lambda u: stats.johnsonsu.pdf(u, -0.6, 1.2, MEAN, 1.8),
    ),
    "novosibirsk-left": novosibirsk(0.15),
    "novosibirsk-right": novosibirsk(-0.25),
    "novosibirsk-nearly-gaussian": novosibirsk(0.003),
    "student-t": Case(peak(hf.StudentT, {"sigma": 1.2}, ndf=3.5), lambda u: stats.t.pdf(u, 3.5, MEAN, 1.2)),
    "student-t-tail": Case(peak(hf.StudentT, {"sigma": 3.0}, -40.0, ndf=20), lambda u: stats.t.pdf(u, 20, -40, 3)),
    "landau": Case(peak(hf.Landau, {"sigma": 1.1}, 2.5), lambda u: landau((u - 2.5) / 1.1)),
    "decay": decay("single", [1]),
    "decay-double": decay("double", [1, -1]),
    "decay-flipped": decay("flipped", [-1]),
    "decay-late": decay("single", [1], bias=-3.0, sigma=0.8),
}
