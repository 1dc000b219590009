"""Checking what a page sends."""

from typing import Any

from ..answers import ACCEPTED, FINAL, OWN, UNDO
from ..dataset import shorten
from .store import Action

MAX_ROWS = 200  # in one message
MAX_NAME, MAX_COMMENT = 255, 2000


class Message:
    """Each method raises a ValueError that names the entry."""

    def __init__(self, content: Any, n_rows: int) -> None:
        if not isinstance(content, dict):
            raise ValueError("A request must hold a JSON object.")
        self.content, self.n_rows = content, n_rows

    def text(self, name: str, limit: int = MAX_COMMENT) -> str:
        value = self.content.get(name) or ""
        if not isinstance(value, str) or len(value) > limit:
            raise ValueError(f"The {name} must be a text of at most {limit:,} characters.")
        return value.encode(errors="replace").decode()  # SQLite refuses half a surrogate pair

    def count(self, name: str, limit: int) -> int:
        value = self.content.get(name, 0)
        if type(value) is not int or not 0 <= value <= limit:
            raise ValueError(f"{name} must be a whole number from 0 to {limit:,}.")
        return value

    def rows(self) -> list[int]:
        rows = self.content.get("rows")
        is_list = isinstance(rows, list) and len(rows) <= MAX_ROWS
        if not (is_list and all(type(row) is int and 0 <= row < self.n_rows for row in rows or ())):
            raise ValueError(f"rows must list up to {MAX_ROWS} of the audit's rows.")
        return list(dict.fromkeys(rows or ()))

    def reviewer(self) -> str:
        if not (name := shorten(self.text("reviewer", MAX_NAME), MAX_NAME)):
            raise ValueError("The reviewer's name is missing.")
        return name

    def action(self) -> Action:
        id, kind = self.text("id", MAX_NAME), self.text("kind")
        if not id or kind not in (OWN, FINAL, ACCEPTED, UNDO):
            raise ValueError("An answer needs an id and a known kind.")
        has_label = kind != UNDO and self.content.get("label") is not None
        label = self.text("label") if has_label else None
        comment = self.text("comment").strip() or None
        n_seen = self.count("nSeen", 10**9)
        return Action(id, kind, self.reviewer(), self.rows(), label, comment, n_seen)
