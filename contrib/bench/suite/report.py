"""Tables and charts of the results."""

import re
from collections.abc import Sequence
from pathlib import Path

from .results import Results

# These have too many contenders for a column each, and show the best peer.
RANKED = "sweep", "auto", "patterns"
# These show times as multiples of a contender's.
UNITS = {
    "hosts": "Limit",
    "hosts-first": "Limit",
    "hosts-cpu": "Open MPI 4",
    "trouble": "Limit",
    "plugins": "Called directly",
    "python": "Fanwire from C",
}


def duration(seconds: float) -> str:
    scale, unit = next(it for it in [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"), (0, "")]
                       if seconds >= it[0] * 0.9995)
    return f"{seconds / scale:.3g} {unit}"


def markdown(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def in_full(results: Results, table: str) -> str:
    """A row for each case, or for each contender where they are more."""
    rows, unit = results.tables[table], UNITS.get(table, "")
    names = list(dict.fromkeys(name for row in rows.values() for name in row))

    def cell(row: str, name: str) -> str:
        times = results.medians(table, row)
        if name not in times:
            return str(rows[row].get(name, ""))
        if (alone := name.removesuffix(" with Fanwire")) != name:
            return f"{times[name] / times[alone]:.2f}"
        if unit in times and name != unit:
            return f"{times[name] / times[unit]:.{3 if unit == 'Limit' else 2}f}"
        return duration(times[name])

    if len(names) > max(len(rows), 6):
        return markdown(["", *rows], [[name, *(cell(row, name) for row in rows)] for name in names])
    return markdown(["", *names], [[row, *(cell(row, name) for name in names)] for row in rows])


def by_gap(results: Results, table: str) -> str:
    """The worst first. A time below the limit is owed to a link's burst, and counts as that."""
    lines = []
    for row in results.tables[table]:
        times = results.medians(table, row)
        ours = [times.pop(name) for name in list(times) if name.startswith("Fanwire")]
        limit = times.pop("Limit", 0)
        best = min(times, key=times.__getitem__, default="")
        gap = max(ours[0], limit) / max(times[best], limit) if best and ours else 0
        cells = [row, " / ".join(map(duration, ours)), duration(limit) if limit else ""]
        lines.append((gap, [*cells, best, f"{gap:.2f}"]))
    heading = ["", "Fanwire", "Limit", "The best other", "Fanwire's time over that"]
    return markdown(heading, [cells for _, cells in sorted(lines, reverse=True)])


def render(results: Results, table: str) -> str:
    return (by_gap if table in RANKED else in_full)(results, table)


def summary(results: Results, topics: Sequence[str]) -> str:
    shown = [table for table in results.tables if table.split("-")[0] in topics]
    return "\n\n".join(f"{table}\n\n{render(results, table)}" for table in shown)


def draw(results: Results, directory: Path) -> None:
    from matplotlib import pyplot, rcParams  # type: ignore[import]

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fanwire", "font.size": 9})
    names = "Fanwire", "MPICH 5", "UCC", "Open MPI 5"
    rows = list(results.tables["hosts"])[:4]
    figure, panels = pyplot.subplots(1, 4, figsize=(9, 1.9), sharex=True, sharey=True)
    for row, panel in zip(rows, panels):
        times = results.medians("hosts", row)
        shown = {name: times[name] / times["Limit"] for name in names if name in times}
        colours = ["#0b62c4"] + ["#a9b1ba"] * (len(shown) - 1)
        bars = panel.barh(list(shown), list(shown.values()), color=colours)
        panel.bar_label(bars, fmt="%.2f", padding=2)
        panel.set_title(row, fontsize=9, loc="left")
        panel.margins(x=0.2)
        panel.set_xticks([])
        panel.set_frame_on(False)
        panel.tick_params(length=0)
    panels[0].invert_yaxis()
    figure.supxlabel("Time to broadcast, as shipped; 1 is the limit of the wire", fontsize=9)
    figure.tight_layout()
    figure.savefig(directory / "broadcast.svg", metadata={"Date": None, "Creator": None})


def update_docs(results: Results, directory: Path) -> None:
    """Replaces the table under each `<!-- table: NAME -->`."""

    def table(mark: re.Match[str]) -> str:
        known = mark[2] in results.tables
        return f"{mark[1]}{render(results, mark[2])}\n" if known else mark[0]

    for page in directory.glob("*.md"):
        page.write_text(re.sub(r"(<!-- table: (\S+) -->\n)(\|.*\n)*", table, page.read_text()))
    if "hosts" in results.tables:
        draw(results, directory)
