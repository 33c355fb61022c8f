"""Derivatives by finite differences, to check derived ones against."""

import numpy as np

_STENCIL = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}


def jacobian(function, x, steps):
    """The derivative by each entry of `x`, along the first axis."""
    shifts = np.diag(np.broadcast_to(steps, len(x)))
    return np.array([sum(w * function(x + k * h) for k, w in _STENCIL.items()) / h.sum() for h in shifts])


def hessian(function, x, steps):
    return jacobian(lambda y: jacobian(function, y, steps), x, steps)


def assert_exact_derivatives(model, data, params=None, steps=None):
    """The gradient is that of the value, and the Hessian that of the gradient. `steps` are by name."""
    likelihood, first = model.likelihood(data), np.zeros(1, dtype=int)
    names = [name for name, parameter in model.parameters.items() if not parameter.fixed]
    free = [likelihood.positions[name] for name in names]
    start = np.array([(params or {}).get(name, model.parameters[name].value) for name in names])
    step = np.array([(steps or {}).get(name, 1e-4) for name in names])

    def vector(values):
        x = likelihood.start.copy()
        x[free] = values
        return x[None]

    def evaluate(values):
        with np.errstate(all="ignore"):
            return likelihood.evaluate(vector(values), first, np.ones(1, dtype=bool))

    def value(values):
        with np.errstate(all="ignore"):
            return likelihood.value(vector(values), first)[0]

    point = evaluate(start)
    np.testing.assert_allclose(point.value[0], value(start), rtol=1e-11)
    derived = point.curvature.times(np.eye(len(likelihood.start))[None])[0][np.ix_(free, free)]
    numerical = jacobian(lambda values: evaluate(values).gradient[0, free], start, step)
    # In units of each parameter's own curvature, so that one tolerance serves every scale.
    unit = np.where(numerical.diagonal() == 0, 1e-3 / step, np.sqrt(abs(numerical.diagonal())))
    slopes = jacobian(value, start, step)
    np.testing.assert_allclose(point.gradient[0, free] / unit, slopes / unit, rtol=1e-6, atol=1e-6)
    units = np.outer(unit, unit)
    np.testing.assert_allclose(derived / units, numerical / units, rtol=1e-6, atol=1e-6, equal_nan=False)
