"""Seeded random linear models: in the paper's form, and mixtures of every feature."""

import re

import numpy as np

import symssm


def paper_form(seed, states, outputs, observation):
    """A model with random coefficients, each matrix with a free factor and a free entry."""
    rng = np.random.default_rng([seed, states, outputs])

    def matrix(rows, columns, diagonal, factor, entry=None):
        values = (rng.uniform(-0.5, 0.5, (rows, columns)) / states + diagonal * np.eye(rows, columns)).round(
            2
        )
        texts = [[f"{factor}*({value})" for value in row] for row in values]
        texts[-1][0] += f" + {entry}*{factor}/10" if entry else ""
        return texts

    a, b = matrix(states, states, 1, "a", "k"), matrix(states, states, 1, "b")
    return symssm.LinearModel(
        a,
        b,
        matrix(outputs, states, 1, "1", "c"),
        matrix(outputs, outputs, 1, "s"),
        observation,
        drift_offset=["a*f", *[0] * (states - 1)],
        output_offset=[*[0] * (outputs - 1), "f/2"],
    )


def mixture(seed):
    """Hidden states of several kinds and starts, under integrated and point outputs, with inputs."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    push = pick("", " + f", " + f*u", " + f*u + sin(t)", " + u^f")
    lines = [f"dx1 = (-a*x1 + {pick('k', '0.5')}*x2{pick('', push)})*dt{pick('', ' + b*dW1')}"]
    lines.append(f"dx2 = ({pick('-2*a*x2', '-x2 - k*x1', '0')}{push})*dt + b*{pick('dW2', 'dW2 + 0.3*dW1')}")
    lines += pick(
        [], ["x1(0) ~ Normal(f, 0.5)"], ["x1(0) ~ Diffuse"], ["x1(0) = f", "x2(0) ~ Normal(k*x1(0), b)"]
    )
    integrated = [f"dY = (x1 + k*x2{pick('', ' + f', ' + u')})*dt + s*dW3{pick('', ' + 0.2*dW2')}"]
    point = [f"y ~ Normal(x1{pick('', ' + f*u', ' + 2*k')}, {pick('s', 's', 'e', 'sqrt(e^2 + s^2)')})"]
    outputs, observed = pick((integrated, ["Y"]), (point, []), (integrated + point, ["Y"]), (point, ["x2"]))
    if "x2" in observed and "x2(0)" in lines[-1]:
        lines = lines[:2]
    text = "\n".join(lines + outputs)
    inputs = [name for name in "ue" if name in re.findall(r"\w+", text)]
    hold = f'hold = "{pick("step", "linear")}"\n' if "u" in inputs else ""
    keys = f"observed = {observed}\n" * bool(observed) + f"inputs = {inputs}\n" * bool(inputs)
    keys += 'start_time = "first"\n' * ("Normal(f" in text or "(0) = " in text)
    return symssm.loads(f'equations = """\n{text}\n"""\n{keys}{hold}')
