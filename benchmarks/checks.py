"""How long model.check() takes on an empty cache, with sympy already imported."""

import json
import os
import tempfile
import time

import symssm


def ring(size: int, rate: str = "k{}", outputs: int = 1) -> str:
    rates = [rate.format(i) for i in range(size)]
    lines = [
        f"dx{i} = (g{2 * i // size}*x{(i + 1) % size} - {rates[i]}*x{i})*dt + b{i}*dW{i}" for i in range(size)
    ]
    lines += [f"y{i} ~ Normal(x{i}, s{i})" for i in range(outputs)]
    return f"equations = {json.dumps(lines)}"


COMPARTMENTS = """
equations = '''
dA = (k4*D + r2*B - (e + k1 + r1)*A)*dt + q*dW1
dB = (k1*A - (k2 + r2)*B)*dt + q*dW2
dC = (k2*B - k3*C)*dt + q*dW3
dD = (k3*C + r1*A - k4*D)*dt + q*dW4
y ~ Normal(A, s)
'''
"""
MODELS = {
    "hidden OU, c free": 'equations = ["dX = -a*X*dt + b*dW1", "dY = c*X*dt + s*dW2"]\nobserved = ["Y"]',
    "a rate k^p": 'equations = "dX = -k^p*X*dt + b*dW"',
    "nonlinear, fractional": 'equations = "dX = (m - k*X)*dt + e*sqrt(1 + X^2)*dB"\nhurst = "H"',
    "ring of 3": ring(3),
    "4 compartments, 7 rates": COMPARTMENTS,
    "ring of 8": ring(8, outputs=2),
    "ring of 8, rates exp(k)": ring(8, "exp(k{})", outputs=2),
    "ring of 8, one output": ring(8),
    "ring of 12": ring(12, outputs=3),
    "ring of 64": ring(64),
}


def main() -> None:
    symssm.loads(ring(2)).check()
    print(f"{'model':26}{'states':>7}{'parameters':>12}{'identifiable':>14}{'seconds':>9}")
    for name, text in MODELS.items():
        model, began = symssm.loads(text), time.process_time()
        verdict, seconds = str(model.check().identifiable), time.process_time() - began
        print(f"{name:26}{len(model.states):7}{len(model.parameters):12}{verdict:>14}{seconds:9.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYMSSM_CACHE_DIR"] = folder
        main()
