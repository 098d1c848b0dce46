"""What the law of a nonlinear model's data depends on, up to a linear change of its hidden states.

Parameters are undetermined if a change of them can be undone by x -> x + A x + c. That is a linear equation
in A, c and the change, at every value of the states and inputs. It cannot show that no other change does.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import sympy

from symssm.families.nonlinear.algebra import declared_start
from symssm.families.nonlinear.starts import start_kinds
from symssm.families.nonlinear.windows import with_accumulators
from symssm.spec.description import Spec
from symssm.spec.windows import windows
from symssm.symbolic.arithmetic import Budget, Exact, Point
from symssm.symbolic.expressions import Scope, symbol
from symssm.symbolic.laws import Entry, Jets, moved_points, weights
from symssm.symbolic.printing import derivative


class NonlinearLaw:
    def __init__(self, spec: Spec, fixed: Mapping[str, float]) -> None:
        widths, kinds, self.own = (
            [window.width for window in windows(spec)],
            start_kinds(spec, fixed),
            len(spec.states),
        )
        self.scope = scope = Scope(spec := with_accumulators(spec, in_logs=False), fixed)
        self.states = scope.states
        self.varying = [*scope.states, *scope.inputs, *(symbol(output.name) for output in spec.outputs)]
        self.entries: list[Entry] = []
        self.declared = [i for i, kind in enumerate(kinds) if kind == "declared"]
        # A state's sign may be turned with a parameter's, unless the data chose a vague start for it.
        self._axes = [() if kind == "diffuse" else (x,) for x, kind in zip(self.states, kinds, strict=True)]
        self.vectors = [[scope.expression(state.drift) for state in spec.states]]
        self.vectors += [
            [scope.expression(dict(s.jumps).get(name, "0")) for s in spec.states] for name in spec.impulses
        ]
        self.drift = sympy.Matrix(self.vectors[0])
        self.sigma = scope.loadings([state.noise for state in spec.states], spec.noises)
        self.scalars = [scope.expression(text) for output in spec.outputs for text in output.texts]
        self.scalars += map(scope.expression, widths)
        self.entries += [Entry(f"width {i}", (), scope.expression(text)) for i, text in enumerate(widths)]
        self.mean, self.root = declared_start(scope)
        for label, vector in enumerate([*self.vectors, self.mean]):
            self._add(f"vector {label}", sympy.Matrix(vector), "")
        self._add("noise", self.sigma, "noise")
        self._add("start", self.root, "draw")
        for output in spec.outputs:
            for i, text in enumerate(output.texts):
                axes = (symbol(f"error {output.name}"),) * (i == 1 and bool(output.noise))
                self.entries.append(Entry(f"{output.name} {i}", axes, scope.expression(text)))

    def combinations(self) -> Iterator[sympy.Expr]:
        yield from self.sigma * self.sigma.T

    def slopes(self, point: Point, rng: np.random.Generator, budget: Budget, thorough: bool) -> Exact:
        jets, (values, changes) = Jets(point, self.scope.parameters, 0, budget), self._changes()
        rows, count = [], (jets.width + changes.cols + 2) * (1 + thorough)
        for moved in moved_points(jets, self.varying, values.row_join(changes), rng, count):
            budget.spend(len(values) * (jets.width + changes.cols))
            slopes = np.hstack(
                [moved.integers(changes), moved.jet(values, self.scope.parameters)[1:, :, 0].T]
            )
            rows.append(weights(rng, len(values)) @ slopes)
        return np.array(rows, dtype=object)

    def _add(self, label: str, matrix: sympy.Matrix, column: str) -> None:
        for (i, j), value in sorted(matrix.todok().items()):
            self.entries.append(
                Entry(f"{label} {i}", self._axes[i] + (symbol(f"{column} {j}"),) * bool(column), value)
            )

    def _changes(self) -> tuple[sympy.Matrix, sympy.Matrix]:
        """Every function that fixes the law, and its slope in each entry of A and c."""
        size, declared = len(self.states), self.declared
        squares = self.sigma * self.sigma.T, self.root * self.root.T
        pairs = [(i, j) for i in range(size) for j in range(i + 1)]
        values = [*self.scalars, *sum(self.vectors, []), *(squares[0][pair] for pair in pairs)]
        columns = []
        for i, x in enumerate(self.states):
            slopes = [derivative(value, x) for value in values]
            alike = (j for j in range(self.own) if (i in declared) == (j in declared))
            for j in [None, *alike] if i < self.own else [i]:  # an accumulator can only be scaled

                def mapped(vector: list[sympy.Expr]) -> list[sympy.Expr]:
                    return [vector[j] if k == i and j is not None else 0 for k in range(size)]  # noqa: B023

                def turned(square: sympy.Matrix) -> list[sympy.Expr]:
                    return [mapped(square[:, m])[k] + mapped(square[:, k])[m] for k, m in pairs]

                own = (
                    [0] * len(self.scalars)
                    + [e for each in self.vectors for e in mapped(each)]
                    + turned(squares[0])
                )
                column = [
                    slope * (1 if j is None else self.states[j]) - e
                    for slope, e in zip(slopes, own, strict=True)
                ]
                column += [-int(k == i and j is None) - mapped(self.mean)[k] for k in declared]
                columns.append(column + [-each for each in turned(squares[1])])
        values += [self.mean[k] for k in declared] + [squares[1][pair] for pair in pairs]
        return sympy.Matrix(values), sympy.Matrix(len(values), len(columns), lambda k, m: columns[m][k])
