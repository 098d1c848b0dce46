"""Names and statements in, the text of a module out."""

import re
from collections.abc import Mapping
from typing import Any

import jinja2
import sympy

from symssm.spec.description import Spec
from symssm.spec.text import equations
from symssm.symbolic.expressions import Scope
from symssm.symbolic.printing import Printer

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("symssm_templates", ""),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["literal"] = repr
_TEMPLATES.filters["docstring"] = lambda text: text.replace("\\", "\\\\").replace('"', '\\"')


def render(template: str, spec: Spec, **context: Any) -> str:
    """The text of a template that extends module.py.j2, which holds what the families share."""
    scope = Scope(spec)
    text = _TEMPLATES.get_template(template).render(
        template=template,
        equations=equations(spec),
        parameters=spec.names,
        derived_names=tuple(scope.derived),
        derived=gradients(scope, scope.derived),
        **context,
    )
    return _without_unused_imports(text)


def gradients(scope: Scope, named: Mapping[str, sympy.Expr]) -> list[str]:
    """Statements that fill `out` with jets of order 1, for expressions of the parameters."""
    printer = Printer(scope.parameters)
    entries = [(f"out[{i}, {{}}]  # {name}", each) for i, (name, each) in enumerate(named.items())]
    values, slopes, _ = printer.jets(entries, scope.parameters)
    return printer.unpack(scope.parameters, "theta[{}]", named.values()) + values + slopes


def _without_unused_imports(text: str) -> str:
    """Which of the expressions' own imports are needed shows only once they are printed."""
    used = ", ".join(name for name in ("polygamma", "power") if re.search(rf"\b{name}\(", text))
    line = "from symssm.compiled.functions import {}\n".format
    text = text.replace(line("polygamma, power"), line(used) if used else "")
    text = text if re.search(r"\bmath\.", text) else text.replace("import math\n", "")
    return re.sub(r"\n{4,}", "\n\n\n", text)
