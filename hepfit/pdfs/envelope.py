"""Alternative functions among which the fit chooses: discrete profiling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepfit.core.checks import finite_number
from hepfit.core.errors import ModelError, located
from hepfit.core.expression import Expression, variables_in, where
from hepfit.core.variables import Parameter, by_name
from hepfit.pdfs.interface import PDF, Box, Columns, Values
from hepfit.pdfs.sampling import resolve


class Choice(Parameter):
    """The number of the option in use. `options` holds each one's parameter names, and `penalty` what each costs."""

    options: tuple[tuple[str, ...], ...]
    penalty: float

    def __init__(
        self, name: str, value: float, options: tuple[tuple[str, ...], ...], penalty: float, fixed: bool = False
    ) -> None:
        if value not in range(len(options)):
            raise ModelError(
                f"{name!r} chooses among {len(options)} functions, counted from 0, and cannot be {value:g}"
            )
        super().__init__(name, value, bounds=(0, len(options) - 1), fixed=fixed)
        vars(self).update(options=options, penalty=penalty)

    def replace(self, **changes: Any) -> Choice:
        settings = vars(self) | changes
        return Choice(**{key: settings[key] for key in ("name", "value", "options", "penalty", "fixed")})


class Envelope(PDF):
    """One of several shapes; every fit takes the one that gives the lowest penalised likelihood.

    This is the discrete profiling of Dauncey, Kenzie, Wardle and Davies. Profiles, intervals, significances
    and limits are those of the envelope of the options, so they include the uncertainty of the choice.

    Parameters
    ----------
    pdfs
        Shapes of the same observables. Give the envelope its yield: `n_bkg * Envelope([...])`.
    penalty
        Added to twice the NLL for each free parameter of the chosen shape.
    name
        Also the name of the parameter that holds the number of the chosen shape, counted from 0. Data are
        generated from the first shape, unless that parameter is set.

    >>> import hepfit as hf
    >>> x = hf.Observable("x", 0, 1)
    >>> background = Envelope([hf.Uniform(x), hf.Exponential(x, hf.Parameter("slope", -1.0))])
    >>> hf.Model(background).fit([0.01, 0.02, 0.04, 0.1]).values["envelope"]
    1.0
    """

    options: tuple[PDF, ...]
    choice: Choice

    def __init__(self, pdfs: Sequence[PDF], *, penalty: float = 1.0, name: str = "envelope") -> None:
        options = tuple(pdfs)
        with located(f"Envelope {name!r}"):
            if len(options) < 2 or not all(isinstance(option, PDF) for option in options):
                raise ModelError("it needs a list of at least two PDFs")
            if finite_number(penalty, "the penalty") < 0:
                raise ModelError(f"the penalty cannot be negative, and is {penalty:g}")
            observables = by_name(o for option in options for o in option.observables)
            for option in options:
                if len(option.observables) != len(observables):
                    raise ModelError(f"{option.name} has other observables than the rest")
                if option.events is not None and variables_in([option.events]):
                    raise ModelError(f"{option.name} has a yield of its own; give one to the envelope instead")
                # An option that cannot even start would drop out of every comparison unnoticed.
                option.check({})
                if len(observables) == 1:
                    with located(option.name):
                        resolve(option.density, option.observable, {})
        choice = Choice(name, 0, tuple(tuple(option.parameters) for option in options), float(penalty))
        non_negative = all(option.non_negative for option in options)
        self._freeze(options[0].observables, name, options=options, choice=choice, non_negative=non_negative)

    def marginal(self, box: Box) -> Expression:
        *others, result = (option.marginal(box) if box else option.density for option in self.options)
        for number, density in reversed(list(enumerate(others))):
            result = where(self.choice < number + 0.5, density, result)
        return result

    def check(self, values: Values) -> None:
        self._chosen(values).check(values)

    def draw(self, size: int, values: Values, rng: np.random.Generator) -> Columns:
        return self._chosen(values).draw(size, values, rng)

    def _chosen(self, values: Values) -> PDF:
        return self.options[int(self.choice.replace(value=self.choice.evaluate(values)).value)]
