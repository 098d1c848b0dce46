"""The matrices of dX = -a X dt + b dW, seen as dY = c X dt + sigma dV or as y = c X + sigma e, for users."""

from functools import cached_property

import sympy

from symssm.families.linear.algebra import linear_system
from symssm.spec.description import Output, Spec
from symssm.spec.windows import at_points, needs_added_states, windows
from symssm.support.errors import ModelError
from symssm.symbolic.expressions import AVERAGE, Scope
from symssm.symbolic.objects import Makers


def objects(spec: Spec) -> Makers:
    form = _StandardForm(spec)
    names = ["a", "b", "c", "sigma", "controllability", "observability", "omega", "spectrum", "riccati"]
    if all(Output(state.name, state.name) in spec.outputs for state in spec.states):
        names += ["brackets", "lamperti"]
    return {name: lambda name=name: getattr(form, name) for name in names}  # type: ignore[misc]


class _StandardForm:
    """X is the states but those that only add up an output. Offsets and inputs are left out.

    Only the spectrum allows for windows and for each noise's own spectrum.
    """

    def __init__(self, spec: Spec) -> None:
        self.spec, self.system = spec, (system := linear_system(at_points(spec)))
        names = [state.name for state in spec.states]
        seen = {names.index(o.mean): j for j, o in enumerate(spec.outputs) if o.mean in names and not o.noise}
        sums = {i: j for i, j in seen.items() if not any(system.drift[:, i]) and any(system.drift[i, :])}
        sums = {i: j for i, j in sums.items() if sum(map(bool, system.design[:, i])) == 1}
        inner = [i for i in range(len(names)) if i not in sums]
        # One column for every noise, since a noise may drive both a state and an output.
        self._driving = system.loading[inner, :].row_join(sympy.zeros(len(inner), system.errors.cols))
        self._seeing = sympy.zeros(len(spec.outputs), system.loading.cols).row_join(system.errors)
        self._inner = [system.scope.states[i] for i in inner]
        self.a, self.c = -system.drift[inner, inner], system.design[:, inner]
        for i, j in sums.items():
            self.c[j, :], self._seeing[j, : system.loading.cols] = (
                system.drift[i, inner],
                system.loading[i, :],
            )
        self.b, self.sigma = _used_columns(self._driving), _used_columns(self._seeing)
        self.omega, self.brackets = sympy.Symbol(_unused("omega", spec), real=True), dict[str, None]()

    @cached_property
    def controllability(self) -> sympy.Matrix:
        """[b, a b, a² b, ...]"""
        return sympy.Matrix.hstack(*(self.a**k * self.b for k in range(self.a.rows)))

    @cached_property
    def observability(self) -> sympy.Matrix:
        """[c; c a; c a²; ...]"""
        return sympy.Matrix.vstack(*(self.c * self.a**k for k in range(self.a.rows)))

    @cached_property
    def spectrum(self) -> sympy.Matrix:
        """H(iω) N H(-iω)', where H(s) = c (s + a)⁻¹ b + sigma. N has the noises' two-sided spectra."""
        s = sympy.Dummy()
        shifted = s * sympy.eye(self.a.rows) + self.a
        below = shifted.det(method="berkowitz")
        above = self._windowed(s) * shifted.adjugate() * self._driving + below * self._seeing
        there, back = {s: sympy.I * self.omega}, {s: -sympy.I * self.omega}
        scale = sympy.expand(below.xreplace(there) * below.xreplace(back)).collect(self.omega)
        products = above.xreplace(there) * self._powers() * above.xreplace(back).T
        return products.applyfunc(lambda entry: entry.expand().collect(self.omega) / scale)

    @cached_property
    def riccati(self) -> sympy.Eq:
        """The algebraic equation for the Kalman-Bucy filter's steady covariance, in the entries of gamma."""
        if needs_added_states(self.spec):
            raise ModelError("The Riccati equation is for Wiener noise and outputs without averages.")
        size, noise, stem = (
            self.a.rows,
            self._seeing * self._seeing.T,
            _unused("gamma", self.system.scope.spec),
        )
        if noise.det(method="berkowitz").expand() == 0:
            raise ModelError(
                "The Riccati equation needs noise on every output, and sigma sigma' is singular."
            )
        labels = [
            [f"_{min(i, j) + 1}_{max(i, j) + 1}" * (size > 1) for j in range(size)] for i in range(size)
        ]
        gamma = sympy.Matrix([[sympy.Symbol(stem + label, real=True) for label in row] for row in labels])
        cross = gamma * self.c.T + self._driving * self._seeing.T
        change = self.b * self.b.T - self.a * gamma - gamma * self.a.T - cross * noise.LUsolve(cross.T)
        return sympy.Eq(change, sympy.zeros(size), evaluate=False)

    @cached_property
    def lamperti(self) -> sympy.Matrix:
        """Constant noises always commute, and their inverse makes them standard."""
        loading = self.system.loading
        if not loading.is_square or loading.det(method="berkowitz").expand() == 0:
            raise ModelError("Lamperti coordinates need one noise in every direction of the state.")
        return loading.LUsolve(sympy.Matrix(self.system.scope.states))

    def _windowed(self, s: sympy.Symbol) -> sympy.Matrix:
        """c, with each average's transfer function in it."""
        found, scope = self.c.copy(), Scope(self.spec)
        for output in {window.output for window in windows(self.spec)}:
            mean = scope.expression(self.spec.outputs[output].mean)
            mean = mean.replace(AVERAGE, lambda x, w: x if w == 0 else x * (1 - sympy.exp(-s * w)) / (s * w))
            found[output, :] = sympy.Matrix([mean]).jacobian(self._inner)
        return found

    def _powers(self) -> sympy.Matrix:
        """The spectrum of each noise's rate, and 1 for each measurement error."""
        powers = dict.fromkeys(self.spec.flicker, 1 / abs(self.omega))
        for noise, text in self.spec.hurst:
            h = self.system.scope.expression(text)
            powers[noise] = sympy.gamma(2 * h + 1) * sympy.sin(sympy.pi * h) * abs(self.omega) ** (1 - 2 * h)
        return sympy.diag(*(powers.get(name, 1) for name in self.spec.noises), *[1] * len(self.spec.errors))


def _used_columns(matrix: sympy.Matrix) -> sympy.Matrix:
    used = [j for j in range(matrix.cols) if any(matrix[:, j])]
    return matrix[:, used] if used else sympy.zeros(matrix.rows, 1)


def _unused(name: str, spec: Spec) -> str:
    taken = [*spec.names, *spec.inputs, *(state.name for state in spec.states)]
    while any(each.startswith(name) for each in taken):
        name = name.title() if name.islower() else name + "_"
    return name
