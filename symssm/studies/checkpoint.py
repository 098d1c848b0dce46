"""Finished replications on disk: a line of JSON for the design, then one for each replication."""

import json
import os
from pathlib import Path
from typing import Any

from symssm.errors import DataError
from symssm.files import naming, replacing
from symssm.studies.outcomes import Outcome

FORMAT = "symssm study 1"


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.design: dict[str, Any] = {}
        if self.path.is_dir():
            raise DataError(f"The checkpoint {self.path} is a folder. Name a file.")
        if self.path.exists() and self.path.stat().st_size:
            with self.path.open("rb") as file:
                header = _loaded(file.readline(1 << 20))
            if not isinstance(header, dict) or header.get("format") != FORMAT:
                raise DataError(f"{self.path} exists and is not a study's checkpoint. Choose another file.")
            self.design = header

    def resume(self, design: dict[str, Any], estimators: int, parameters: int) -> dict[int, list[Outcome]]:
        """What is finished of a study of this design. A line that was cut short is simply done again."""
        header = json.dumps({"format": FORMAT, **design})
        if not self.design:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as scratch:
                scratch.write_text(header, encoding="utf-8")
        elif differing := [key for key, value in json.loads(header).items() if self.design.get(key) != value]:
            raise DataError(
                f"The checkpoint {self.path} is from another design: it differs in {', '.join(differing)}. "
                "Choose another file, or delete this one to start again."
            )
        with self.path.open("rb") as file:
            records = [_record(line, estimators, parameters) for line in file]
        return dict(record for record in records if record)

    def append(self, batch: list[tuple[int, list[Outcome]]]) -> None:
        lines = "".join("\n" + json.dumps(record) for record in batch)  # this ends a line left unfinished
        with naming(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())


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
