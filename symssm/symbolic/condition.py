"""One condition's verdict, with the strength of the evidence for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from symssm.support.errors import listed

MOST_FINDINGS = 5
Evidence = Literal["proved", "refuted", "sampled", "undecided"]


@dataclass(frozen=True)
class Condition:
    holds: bool | None
    evidence: Evidence
    findings: tuple[str, ...] = ()  # sentences
    fatal: bool = False  # a fit would be meaningless, and not merely outside a theorem
    edges: tuple[str, ...] = ()  # where it fails on a bound, which does not count against it

    @property
    def detail(self) -> str:
        findings = [text for text in dict.fromkeys(self.findings) if text]
        if len(findings) > MOST_FINDINGS + 1:
            findings[MOST_FINDINGS:] = [f"There are {len(findings) - MOST_FINDINGS} more such findings."]
        edges = listed(dict.fromkeys(self.edges), "or")
        return " ".join(findings + [f"On a bound it fails, where {edges}."] * bool(edges))

    def adding(self, *findings: str) -> "Condition":
        return replace(self, findings=self.findings + findings)

    @property
    def status(self) -> str:
        """The answer to the question of whether it holds."""
        if self.holds is None:
            return "Undecided."
        if self.holds:
            return "Yes, wherever it was tried." if self.evidence == "sampled" else "Yes."
        return "NO, and this stops a fit." if self.fatal else "No (a caution)."


def proved(detail: str = "") -> Condition:
    return Condition(True, "proved", (detail,))


def refuted(detail: str, fatal: bool = False) -> Condition:
    return Condition(False, "refuted", (detail,), fatal)


def sampled(detail: str = "", holds: bool = True) -> Condition:
    return Condition(holds, "sampled", (detail,))


def undecided(detail: str) -> Condition:
    return Condition(None, "undecided", (detail,))


def every(parts: Iterable[Condition], success: str = "") -> Condition:
    """All of the parts at once: as strong as the weakest, with the details of those that decide it."""
    parts = list(parts)
    holds = False if any(p.holds is False for p in parts) else all(p.holds for p in parts) or None
    deciding = [part for part in parts if part.holds is holds]
    order: list[Evidence] = ["refuted", "undecided", "sampled", "proved"]
    return Condition(
        holds,
        min((part.evidence for part in deciding), key=order.index, default="proved"),
        (success,) * bool(holds) + tuple(text for part in deciding for text in part.findings),
        any(part.fatal for part in parts),
        tuple(edge for part in parts for edge in part.edges),
    )


def witness(point: Mapping[Any, Any]) -> str:
    return ", ".join(f"{symbol} = {float(value) + 0.0:.4g}" for symbol, value in point.items())
