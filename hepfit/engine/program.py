"""Straight-line programs that evaluate nodes of a graph."""

from collections.abc import Sequence
from typing import Any

from hepfit.core.expression import walk
from hepfit.core.kernels import kernel
from hepfit.engine.graph import Node


class Program:
    """Computes `outputs` from values of `inputs`, one NumPy call for each node.

    A register is reused after its last reading, so that few arrays are alive and they stay in cache.
    """

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        register = {node.index: slot for slot, node in enumerate(inputs)}
        nodes: list[Node] = list(walk(outputs, done=lambda node: node.index in register))
        constants = [node for node in nodes if node.value is not None]
        calls = [node for node in nodes if node.value is None]
        register |= {node.index: len(inputs) + slot for slot, node in enumerate(constants)}
        last_reader = {operand.index: node for node in calls for operand in node.arguments}
        kept = {node.index for node in (*inputs, *constants, *outputs)}

        size, spare = len(inputs) + len(constants), list[int]()
        self._steps: list[tuple[Any, int, Any, int | None]] = []
        for node in calls:
            slots = [register[operand.index] for operand in node.arguments]
            dying = {o.index for o in node.arguments if last_reader[o.index] is node and o.index not in kept}
            spare.extend(register[index] for index in dying)
            if not spare:
                spare.append(size)
                size += 1
            register[node.index] = target = spare.pop()
            first, second = slots if len(slots) == 2 else (slots, None)
            self._steps.append((kernel(node.op), target, first, second))

        self._initial = [node.value for node in constants] + [None] * (size - len(inputs) - len(constants))
        self._outputs = [register[node.index] for node in outputs]

    def __call__(self, *inputs: Any) -> list[Any]:
        values = [*inputs, *self._initial]
        for function, target, first, second in self._steps:
            if second is not None:
                values[target] = function(values[first], values[second])
            elif len(first) == 1:
                values[target] = function(values[first[0]])
            else:
                values[target] = function(*[values[slot] for slot in first])
        return [values[slot] for slot in self._outputs]
