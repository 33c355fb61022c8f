"""Forward-mode differentiation of a graph, done once and symbolically.

A derivative is kept as a sum of monomials in pointwise nodes, each with a coefficient that is the same at
all points. The derivatives by different parameters mostly share their monomials, so a sum over events needs
only a handful of them; for a Gaussian, all first and second derivatives are made of five.
"""

from collections.abc import Collection

import numpy as np

from hepfit.core.expression import walk
from hepfit.engine.graph import Graph, Monomial, Node, merged
from hepfit.engine.rules import partial

# Longer sums are added up before they are multiplied again, which bounds the growth of the expansion.
_LONGEST_DISTRIBUTED_SUM = 3

Form = dict[Monomial, Node]
Gradient = dict[int, Form]


class Differentiator:
    """Derivatives of a graph's nodes by its parameters, which are known by their position.

    Those that are `held` may take any value, but nothing is derived for them.
    """

    def __init__(self, graph: Graph, held: Collection[int] = ()) -> None:
        self.graph = graph
        self._gradients: dict[int, Gradient] = {
            node.index: {} if position in held else {position: {(): graph.one}}
            for position, node in enumerate(graph.parameters)
        }

    def gradient(self, root: Node) -> Gradient:
        """The derivatives of `root` that are not zero."""
        for node in walk([root], done=lambda node: node.index in self._gradients or not node.varies):
            self._gradients[node.index] = self._chain_rule(node)
        return self._gradients.get(root.index, {})

    def gradient_of_form(self, form: Form) -> Gradient:
        """The derivatives of a derivative."""
        result: Gradient = {}
        for monomial, coefficient in form.items():
            self._accumulate(result, self.gradient(coefficient), self.graph.one, monomial)
            for index in dict.fromkeys(monomial):
                at = monomial.index(index)
                factor = self.graph.multiply(self.graph.constant(float(monomial.count(index))), coefficient)
                others = monomial[:at] + monomial[at + 1 :]
                self._accumulate(result, self.gradient(self.graph.nodes[index]), factor, others)
        return result

    def derivative(self, root: Node, position: int) -> Node:
        """One derivative of `root`, as a node."""
        return self._summed(self.gradient(root).get(position, {}))

    def _chain_rule(self, node: Node) -> Gradient:
        if node.op is np.where:
            return self._branches(*node.arguments)
        factor, monomial = self.graph.factors(node)
        if node.pointwise and monomial != (node.index,):
            return self.gradient_of_form({monomial: factor})
        result: Gradient = {}
        for index, operand in enumerate(node.arguments):
            if inner := self._gradients.get(operand.index):
                outer = self.graph.add(partial(node, index))
                if outer is not self.graph.zero:
                    self._accumulate(result, inner, *self.graph.factors(outer))
        return result

    def _branches(self, condition: Node, if_true: Node, if_false: Node) -> Gradient:
        # Selected, not multiplied by a mask: the branch that is not taken may well be NaN.
        graph, result = self.graph, Gradient()
        for position in self.gradient(if_true) | self.gradient(if_false):
            taken, other = self.derivative(if_true, position), self.derivative(if_false, position)
            factor, monomial = graph.factors(graph.call(np.where, condition, taken, other))
            result[position] = {monomial: factor}
        return result

    def _accumulate(self, result: Gradient, gradient: Gradient, factor: Node, monomial: Monomial) -> None:
        graph = self.graph
        for position, form in gradient.items():
            if monomial and len(form) > _LONGEST_DISTRIBUTED_SUM:
                common, whole = graph.factors(self._summed(form))
                form = {whole: common}
            target = result.setdefault(position, {})
            for inner, coefficient in form.items():
                key = merged(monomial, inner)
                target[key] = graph.plus(target.get(key, graph.zero), graph.multiply(factor, coefficient))

    def _summed(self, form: Form) -> Node:
        result = self.graph.zero
        for monomial, coefficient in form.items():
            result = self.graph.plus(result, self.graph.term(coefficient, monomial))
        return result
