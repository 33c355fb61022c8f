"""HistFactory's modifiers. A sample's yield is (nominal + shifts) * factors.

A modifier that is given a name makes its own parameter, and its own constraint if it has one. Equal names
share them. `Model(parameters=..., constraints=...)` overrides either.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from hepfit.core.checks import finite_array, positive_number, valid_name
from hepfit.core.data import Histogram, is_histogram
from hepfit.core.errors import ModelError, located, unknown
from hepfit.core.expression import Expression, Operand
from hepfit.core.typing import Array
from hepfit.core.variables import Parameter
from hepfit.model.interpolation import FACTOR_RADII, SHIFT_CODES
from hepfit.pdfs.interface import parameter_expression

Family = Literal["gaussian", "poisson"]


@dataclass(frozen=True, eq=False, init=False)
class Modifier:
    """Base of the modifiers. `explicit` is the parameter or expression, if one was given in place of a name."""

    name: str
    explicit: Expression | None

    def _named(self, source: str | Expression) -> Any:
        """Take the name, and return a context in which errors carry it."""
        explicit = source if isinstance(source, Parameter) else None
        name = source.name if isinstance(source, Parameter) else valid_name(source, "modifier")
        vars(self).update(name=name, explicit=explicit)
        return located(f"{type(self).__name__} {name!r}")

    @property
    def arrays(self) -> tuple[Array, ...]:
        """What it holds for each bin."""
        return ()


def _contents(values: Any, what: str, *, negative: bool = True) -> Array:
    contents = Histogram.of(values).counts if not isinstance(values, list) and is_histogram(values) else values
    return finite_array(contents, what, negative=negative, error=ModelError).ravel()


def _choice(value: Any, known: Collection[str], kind: str) -> str:
    if str(value) not in known:
        raise ModelError(unknown(kind, str(value), known))
    return str(value)


class NormFactor(Modifier):
    """A factor on the whole sample.

    A name makes a free parameter that starts at 1 and is bounded below by 0. A number, a `Parameter` or an
    expression is used as it is.
    """

    def __init__(self, factor: str | Operand) -> None:
        if isinstance(factor, str | Parameter):
            self._named(factor)
        else:
            vars(self).update(name=repr(factor), explicit=parameter_expression(factor, "a NormFactor"))


class Lumi(Modifier):
    """A factor on the whole sample that was measured as 1 with the relative Gaussian error `uncertainty`."""

    uncertainty: float

    def __init__(self, uncertainty: float, *, name: str | Parameter = "lumi") -> None:
        with self._named(name):
            vars(self).update(uncertainty=positive_number(uncertainty, "the uncertainty"))


class NormSys(Modifier):
    """A factor that is `up` and `down` when its parameter, constrained by a unit Gaussian, is +1 and -1.

    `down` is 1 / `up` by default, which makes a log-normal uncertainty. `interpolation` is HistFactory's
    code: "4" is exponential with a smooth polynomial within +-1, and "1" is exponential with a corner at 0.

    >>> NormSys("cross_section", up=1.25).down
    0.8
    """

    up: float
    down: float
    interpolation: str

    def __init__(
        self, name: str | Parameter, up: float, down: float | None = None, *, interpolation: str | int = "4"
    ) -> None:
        with self._named(name):
            up = positive_number(up, "the up factor")
            down = 1 / up if down is None else positive_number(down, "the down factor")
            vars(self).update(
                up=up, down=down, interpolation=_choice(interpolation, FACTOR_RADII, "interpolation code")
            )


class HistoSys(Modifier):
    """A change of shape: `up` and `down` are the yields when its parameter, a unit Gaussian, is +1 and -1.

    `interpolation` is HistFactory's code: "4p" is linear with a smooth polynomial within +-1, "0" is linear
    with a corner at 0, and "2" is a parabola continued by its tangents.
    """

    up: Array
    down: Array
    interpolation: str

    def __init__(self, name: str | Parameter, up: Any, down: Any, *, interpolation: str | int = "4p") -> None:
        with self._named(name):
            code = _choice(interpolation, SHIFT_CODES, "interpolation code")
            vars(self).update(
                up=_contents(up, "up variation"), down=_contents(down, "down variation"), interpolation=code
            )

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.up, self.down


class PerBinModifier(Modifier):
    """A factor for each bin. The parameters are called `name[0]`, `name[1]` and so on."""


class ShapeFactor(PerBinModifier):
    """A free factor for each bin. Channels that use the same name share the factors, bin by bin."""

    def __init__(self, name: str) -> None:
        self._named(valid_name(name, "modifier"))


class ShapeSys(PerBinModifier):
    """An independent uncertainty in each bin of one sample; `errors` are absolute.

    A bin with no yield or no error keeps its factor fixed at 1.
    """

    errors: Array
    constraint: str

    def __init__(self, name: str, errors: Any, *, constraint: Family = "poisson") -> None:
        with self._named(valid_name(name, "modifier")):
            family = _choice(constraint, ("gaussian", "poisson"), "constraint")
            vars(self).update(errors=_contents(errors, "uncertainty", negative=False), constraint=family)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.errors,)


class StatError(PerBinModifier):
    """The statistical uncertainty of simulated samples: one factor for each bin, shared by those that take part.

    `errors` are absolute, and by default come from the variances of the sample's histogram. The default
    name is `staterror_` and the channel's name. A bin with no yield or no error keeps its factor fixed at 1.
    """

    errors: Array | None
    constraint: str

    def __init__(self, errors: Any = None, *, name: str | None = None, constraint: Family = "gaussian") -> None:
        with self._named(name or "staterror"):
            checked = None if errors is None else _contents(errors, "uncertainty", negative=False)
            vars(self).update(
                name=name or "",
                errors=checked,
                constraint=_choice(constraint, ("gaussian", "poisson"), "constraint"),
            )

    @property
    def arrays(self) -> tuple[Array, ...]:
        return () if self.errors is None else (self.errors,)
