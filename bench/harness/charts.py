"""Draws one figure of a row as bars, with the range of the rounds."""

import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .figures import HEADINGS, show
from .results import Result
from .rows.row import Row, Subject
from .servers.geminga import STORAGE_FREE

OURS, PEER, LIMIT = "#2563eb", "#94a3b8", "#d6d3d1"


def draw(row: Row, figure: str, result: Result, path: Path) -> bool:
    """Returns False, and draws nothing, if there are not two subjects to compare."""
    bars = [(subject, values) for subject in row.subjects if (values := result.values(subject.title, figure))]
    if len(bars) < 2:
        return False
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "geminga", "font.size": 9}):
        chart = Figure(figsize=(7, 0.8 + 0.3 * len(bars)), layout="constrained")
        axes = chart.subplots()
        for place, (subject, values) in enumerate(bars):
            median = statistics.median(values)
            spread = [[median - min(values)], [max(values) - median]]
            axes.barh(place, median, xerr=spread, color=_colour(subject), height=0.65, error_kw={"linewidth": 0.8})
            axes.annotate(show(median), (max(values), place), (4, 0), textcoords="offset points", va="center")
        axes.set_yticks(range(len(bars)), [subject.title for subject, _ in bars])
        axes.invert_yaxis()
        axes.set_xlim(0, 1.15 * max(max(values) for _, values in bars))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set_xlabel(HEADINGS[figure])
        axes.set_title(row.title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        chart.savefig(path, metadata={"Date": None, "Creator": None})
    return True


def _colour(subject: Subject) -> str:
    if subject.system is None or subject.system is STORAGE_FREE:
        return LIMIT
    return OURS if subject.system.product == "geminga" else PEER
