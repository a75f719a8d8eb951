"""Writes the report between a page's markers, and its charts to the folder that is named like the page."""

from collections.abc import Sequence
from pathlib import Path

from . import charts, report
from .errors import BenchError
from .rows.row import Row

BEGIN, END = "<!-- bench:begin -->", "<!-- bench:end -->"


def split(page: Path) -> tuple[str, str]:
    """Returns what comes before the markers, and what comes after."""
    before, _, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"{page} needs a line {BEGIN}, and after it a line {END}")
    return before, after


def write(page: Path, measured: report.Measured, unmeasured: Sequence[Row]) -> None:
    before, after = split(page)
    folder = page.with_suffix("")
    folder.mkdir(exist_ok=True)
    links = {}
    for row, result in measured:
        if row.chart and charts.draw(row, row.chart, result, folder / f"{row.name}.svg"):
            links[row.name] = f"{folder.name}/{row.name}.svg"
    page.write_text(f"{before}{BEGIN}\n\n{report.for_page(measured, unmeasured, links)}\n\n{END}{after}")
