"""Turns results into Markdown."""

import textwrap
from collections.abc import Sequence

from .figures import HEADINGS, show_spread
from .results import Result
from .rows.row import Row, Target

LINE_WIDTH = 120

Measured = Sequence[tuple[Row, Result]]
Table = list[list[str]]


def for_terminal(measured: Measured, earlier: dict[str, Result]) -> str:
    """Also shows the results that these have replaced, so that a change stands out."""
    parts = []
    for row, result in measured:
        table = _figures(row, result)
        if row.name in earlier and earlier[row.name].scale == result.scale:
            table += [[f"Before: {title}", *cells] for title, *cells in _figures(row, earlier[row.name])[1:]]
        parts += [f"{_title(row, result)} ({row.name})", _aligned(table), *_failures(result)]
    return "\n\n".join([*parts, _aligned(_targets(measured, only_measured=True))])


def for_page(measured: Measured, unmeasured: Sequence[Row], charts: dict[str, str]) -> str:
    """`charts` has the link to each row's chart."""
    targets = _targets(measured, only_measured=False) + [[row.title, "", "", "", "Not run"] for row in unmeasured]
    parts = [_conditions(measured), _markdown(targets), _markdown(_systems(measured))]
    for row, result in measured:
        count = len(result.rounds)
        method = f"{row.method} `bench/run --only {row.name}`, {count} round{'s' if count > 1 else ''}."
        parts += [f"### {_title(row, result)}", _wrap(method), _markdown(_figures(row, result)), *_failures(result)]
        if row.name in charts and row.chart:
            parts.append(f"![{row.title}: {HEADINGS[row.chart]}]({charts[row.name]})")
    return "\n\n".join(parts)


def _title(row: Row, result: Result) -> str:
    return row.title if result.scale == 1 or not row.is_scaled else f"{row.title}, at {result.scale:.0%} of the size"


def _conditions(measured: Measured) -> str:
    def each(values: list[str]) -> str:
        return " and ".join(sorted(set(values)))

    results = [result for _, result in measured]
    return _wrap(
        f"Measured by `bench/run` on {each([result.date for result in results])}, with "
        f"{each([result.machine for result in results])}, which the server and the load generator share. The JVMs are "
        f"Java {each([result.versions['java'] for result in results])}. A figure is the median of the rounds, with "
        "their range in brackets. A ratio is worked out within each round."
    )


def _targets(measured: Measured, only_measured: bool) -> Table:
    table = [["Workload", "Measure", "Target", "Measured", "Result"]]
    for row, result in measured:
        title = _title(row, result)
        for target in row.targets:
            values = target.values(result.rounds)
            verdict = _verdict(target, result, values)
            if verdict or not only_measured:
                spread = show_spread(values, target.unit) if values else ""
                table.append([title, target.text, target.bound, spread, verdict or "Not run"])
                title = ""
    return table


def _verdict(target: Target, result: Result, values: list[float]) -> str | None:
    # Earlier rounds do not count for a system that then lost a message or died.
    if failed := [subject.title for subject in target.subjects if subject.title in result.failures]:
        return f"**FAILED**: {failed[0]}"
    if not values:
        return None
    return "Met" if target.is_met(values) else "**MISSED**"


def _systems(measured: Measured) -> Table:
    lines: dict[tuple[str, str, str], None] = {}
    for row, result in measured:
        for system in (subject.system for subject in row.subjects if subject.system):
            if system.product in result.versions:
                lines[system.title, result.versions[system.product], system.durability] = None
    return [["System", "Version", "Durability"], *map(list, sorted(lines))]


def _figures(row: Row, result: Result) -> Table:
    table = [["", *(HEADINGS[column] for column in row.columns)]]
    for subject in row.subjects:
        columns = [result.values(subject.title, column) for column in row.columns]
        if any(columns):
            table.append([subject.title, *(show_spread(values) if values else "" for values in columns)])
    return table


def _failures(result: Result) -> list[str]:
    return [_wrap(f"**{subject} failed:** {reason}") for subject, reason in result.failures.items()]


def _wrap(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, break_on_hyphens=False, break_long_words=False)


def _markdown(table: Table) -> str:
    heading, *lines = (f"| {' | '.join(cells)} |".replace("|  ", "| ") for cells in table)
    return "\n".join([heading, "|---" * len(table[0]) + "|", *lines])


def _aligned(table: Table) -> str:
    plain = [[cell.replace("**", "") for cell in cells] for cells in table]
    widths = [max(map(len, column)) for column in zip(*plain, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in plain)
