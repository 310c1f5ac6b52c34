"""Has contenders take turns, and keeps their times."""

import json
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median

# Seconds, by table and row. One launch may fill in many.
Times = dict[tuple[str, str], float]
Contender = Callable[[], Times]
# The samples of each contender in one row; or why there are none.
Row = dict[str, list[float] | str]


class Absent(Exception):
    """The contender is not installed."""


class Results:
    def __init__(self, path: Path, wanted: re.Pattern[str], rounds: int | None) -> None:
        self.path, self.wanted, self.rounds = path, wanted, rounds
        self.tables: dict[str, dict[str, Row]] = {}
        self.failures = 0
        if path.exists():
            self.tables = json.loads(path.read_text())

    def compare(self, contenders: Mapping[str, Contender], rounds: int = 1) -> None:
        """Replaces what is known of these contenders in the rows that they fill in."""
        samples: dict[tuple[str, str], dict[str, list[float]]] = {}
        excuses: dict[str, str] = {}
        for _ in range(self.rounds or rounds):
            for name, contender in contenders.items():
                if name in excuses or not self.wanted.search(name):
                    continue
                try:
                    for place, seconds in contender().items():
                        samples.setdefault(place, {}).setdefault(name, []).append(seconds)
                except Absent:
                    excuses[name] = "absent"
                except subprocess.SubprocessError as error:
                    print(f"{name}: {error}\n{getattr(error, 'stderr', '')}", file=sys.stderr)
                    excuses[name] = "failed"
                    self.failures += name.startswith("Fanwire")
        for (table, row), times in samples.items():
            self.tables.setdefault(table, {}).setdefault(row, {}).update(excuses | times)
        self.path.write_text(json.dumps(self.tables, indent=1, ensure_ascii=False))

    def medians(self, table: str, row: str) -> dict[str, float]:
        times = self.tables[table][row]
        return {name: median(it) for name, it in times.items() if not isinstance(it, str)}
