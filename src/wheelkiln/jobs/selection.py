"""What a run is to include, by kind and name, before any cell is expanded."""

from collections import defaultdict


class Selection:
    """Names that the kinds have selected, or have asked of one another.

    A name is here in one of three ways. From the strongest to the weakest, it is *selected* by the
    change or the command line, *required* in all its cells, or *offered* for the cells that some
    job turns out to need.
    """

    def __init__(self) -> None:
        self._selected: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._required: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._offered: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def select(self, kind: str, name: str, reason: str) -> None:
        """Select a name. Other kinds may follow it. The first reason given is kept."""
        self._selected[kind].setdefault(name, reason)

    def require(self, kind: str, name: str, reason: str) -> None:
        """Have every cell of a name run. Nothing follows it. The last reason given is kept."""
        self._required[kind][name] = reason

    def offer(self, kind: str, name: str) -> None:
        """Have a name's cells listed as candidates that run only on demand."""
        self._offered[kind][name] = None

    def selected(self, kind: str) -> dict[str, str]:
        """Return the reason for each selected name."""
        return self._selected[kind]

    def reason(self, kind: str, name: str) -> str | None:
        """Return why a name is selected or required, or None if it is neither."""
        return self._selected[kind].get(name) or self._required[kind].get(name)

    def names(self, kind: str) -> list[str]:
        """Return every name of a kind that is selected, required or offered."""
        return list({**self._selected[kind], **self._required[kind], **self._offered[kind]})

    def deselect(self, kind: str) -> None:
        self._selected[kind].clear()

    def size(self) -> int:
        """Return a count that grows with every new entry."""
        tables = (self._selected, self._required, self._offered)
        return sum(len(names) for table in tables for names in table.values())
