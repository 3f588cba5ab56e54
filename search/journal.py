"""Finished runs, a line of JSON each, so that a long benchmark can be stopped and resumed."""

import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]


class Journal:
    """With no path, the rows are kept in memory only."""

    def __init__(self, path: Path | None) -> None:
        self._path, self.rows = path, []
        if path is None:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            text = file.read()
            complete = text[: text.rfind(b"\n") + 1]  # a kill may have left half a line
            file.truncate(len(complete))
        self.rows = [json.loads(line) for line in complete.splitlines()]

    def find(self, key: Row) -> Row | None:
        return next((row for row in self.rows if key.items() <= row.items()), None)

    def add(self, key: Row, outcome: Row) -> Row:
        self.rows.append(key | outcome)
        if self._path:
            with self._path.open("a") as file:
                print(json.dumps(self.rows[-1]), file=file)
        return self.rows[-1]
