"""Keeps the tables and the chart of the manual. Its pages are the only store of the figures."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def format_comparison(name, fastcbow_seconds, baseline_seconds, target):
    """The columns that every table starts with."""
    ratio = baseline_seconds / fastcbow_seconds
    goal = _format_target(f"{target}x", ratio >= target) if target else ""
    times = {"fastcbow, s": f"{fastcbow_seconds:.3g}", "Baseline, s": f"{baseline_seconds:.3g}"}
    return {"Case": name, "Speed": f"{ratio:.1f}x", "Target": goal} | times


def format_duration(name, seconds, target):
    """The row of a case that has no baseline."""
    return {
        "Case": name,
        "Seconds": f"{seconds:.1f}",
        "Target": _format_target(str(target), seconds <= target),
    }


def _format_target(text, is_met):
    return text if is_met else f"{text}, **missed**"


def format_scores(numbers):
    return " / ".join(f"{number:.1f}" for number in numbers)


def get_processor_name():
    from llvmlite import binding

    return binding.get_host_cpu_name()


def publish_row(table, row):
    """Put the row into the table after `<!-- table -->`, in place of that case's on this processor."""
    row = row | {"Processor": get_processor_name()}
    path = next(path for path in DOCS.glob("*.md") if f"<!-- {table} -->" in path.read_text("utf-8"))
    page = path.read_text("utf-8")
    match = re.search(rf"<!-- {table} -->\n\n((?:\|.*\n)*)", page)
    old_rows = (line[2:-2].split(" | ") for line in match[1].splitlines()[2:])
    rows = {f"{cells[0]} ({cells[-1]})": cells for cells in [*old_rows, list(row.values())]}
    lines = [list(row), ["---"] * len(row), *rows.values()]
    text = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    path.write_text(page[: match.start(1)] + text + page[match.end(1) :], "utf-8")
    if table == "training":
        _draw_chart({name: float(cells[1].rstrip("x")) for name, cells in rows.items()})


def _draw_chart(ratios):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.8 + 0.24 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.1f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="times as fast as the baseline", ylim=(len(ratios) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.png", dpi=90)
