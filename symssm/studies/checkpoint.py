"""Finished replications on disk: a line of JSON for the design, then one for each replication.

A checkpoint of any version can be read. Only the version of symssm that began it may add to it,
since another may search differently or give other intervals.
"""

import importlib.metadata
import json
import os
from pathlib import Path
from typing import Any

from symssm.spec.storage import from_json, to_json
from symssm.studies.outcomes import Outcome
from symssm.support.errors import DataError
from symssm.support.files import naming, replacing
from symssm.version import __version__

FORMATS = "symssm study 1", "symssm study 2"  # the first records no versions
LIBRARIES = "numpy", "scipy", "numba"  # recorded because they can move the last digits


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.design: dict[str, Any] = {}
        self.finished: dict[int, list[Outcome]] = {}
        if self.path.is_dir():
            raise DataError(f"The checkpoint {self.path} is a folder. Name a file.")
        if self.path.exists() and self.path.stat().st_size:
            with self.path.open("rb") as file:
                header = _loaded(file.readline(1 << 20))
            if not isinstance(header, dict) or header.get("format") not in FORMATS:
                raise DataError(f"{self.path} exists and is not a study's checkpoint. Choose another file.")
            self.design = header

    def resume(self, design: dict[str, Any], estimators: int, parameters: int) -> dict[int, list[Outcome]]:
        """What is finished of a study of this design. A line that was cut short is simply done again."""
        lines = []
        if self.design:
            self._require_same(design)
            lines = self.path.read_bytes().splitlines()[1:]
        self.finished = dict(filter(None, (_record(line, estimators, parameters) for line in lines)))
        if not lines:
            versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
            self.design = {"format": FORMATS[-1], "versions": {"symssm": __version__, **versions}, **design}
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as scratch:
                scratch.write_text(json.dumps(self.design), encoding="utf-8")
        return dict(self.finished)

    def append(self, batch: list[tuple[int, list[Outcome]]]) -> None:
        self._require_own_version()
        lines = "".join("\n" + json.dumps(record) for record in batch)  # this ends a line left unfinished
        with naming(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())

    def _require_same(self, design: dict[str, Any]) -> None:
        model = to_json(from_json(self.design.get("model")))  # as this version would write it
        stored, wanted = json.loads(json.dumps([{**self.design, "model": model}, design]))
        if differing := [key for key, value in wanted.items() if stored.get(key) != value]:
            raise DataError(
                f"The checkpoint {self.path} is from another design: it differs in {', '.join(differing)}. "
                "Choose another file, or delete this one to start again."
            )

    def _require_own_version(self) -> None:
        recorded = self.design.get("versions", {}).get("symssm")
        if recorded != __version__:
            whole = next(number for number in range(len(self.finished) + 1) if number not in self.finished)
            reading = f"Ask for {whole} replications to read what it holds. " * bool(whole)
            raise DataError(
                f"The checkpoint {self.path} was begun by symssm {recorded or '0.1.0'}, so adding to it "
                f"would mix the results of two versions. It is unchanged. {reading}For more, go on under "
                "that version, or choose another file."
            )


def _loaded(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _record(line: bytes, estimators: int, parameters: int) -> tuple[int, list[Outcome]] | None:
    try:
        number, stored = _loaded(line)
        outcomes = [Outcome(*each) for each in stored]
        whole = len(outcomes) == estimators and all(len(each.estimates) == parameters for each in outcomes)
        return (int(number), outcomes) if whole else None
    except (TypeError, ValueError):
        return None
