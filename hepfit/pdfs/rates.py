"""Uncertain factors in a yield, which survive when the yield is replaced."""

from typing import Any

from hepfit.core.expression import Call, Expression, Operand, Primitive, apply, as_expression, walk


class _Rate(Primitive):
    """Its operand, marked as a factor whose nominal value is 1. Each instance stands for one template's."""

    __name__ = "rate"

    def __call__(self, *values: Any) -> Any:
        return values[0]

    def partial(self, index: int, call: Call) -> Operand:
        return 1.0


def uncertain_rate(factor: Expression) -> Expression:
    """`factor`, marked so that `keeping_rates` finds it."""
    return apply(_Rate(), factor)


def rates_in(events: Expression | None) -> set[int]:
    """The identities of the uncertain rates in a yield."""
    nodes = () if events is None else walk([events])
    return {id(node.op) for node in nodes if isinstance(node, Call) and isinstance(node.op, _Rate)}


def keeping_rates(events: Expression, replaced: Expression | None) -> Expression:
    """`events` times the change that uncertain rates make to the yield `replaced`, unless it has them already."""
    if replaced is None or not (missing := rates_in(replaced) - rates_in(events)):
        return events
    nominal: dict[int, Expression] = {}
    for node in walk([replaced]):
        if isinstance(node, Call) and id(node.op) in missing:
            nominal[id(node)] = as_expression(1.0)
        elif isinstance(node, Call) and any(id(operand) in nominal for operand in node.operands):
            nominal[id(node)] = Call(node.op, tuple(nominal.get(id(operand), operand) for operand in node.operands))
    return events * (replaced / nominal[id(replaced)])
