"""Measures rows in interleaved rounds, and saves each figure as it comes."""

import time
import traceback
from collections.abc import Sequence

from .errors import BenchError
from .figures import show
from .lab import Lab, say
from .options import Options
from .programs import locate, version_of
from .results import Result
from .rows.row import Row, Subject


def measure_rows(rows: Sequence[Row], options: Options) -> bool:
    """Returns whether nothing failed. A peer that cannot be installed is reported, but is no failure."""
    missing = _install(rows, options)
    lab = Lab(options.scratch, options.effort)
    try:
        results = [_measure_row(row, lab, options, missing) for row in rows]
    finally:
        lab.close()
    return all(failure in missing.values() for result in results for failure in result.failures.values())


def _chosen(row: Row, options: Options) -> list[Subject]:
    return [subject for subject in row.subjects if subject.system is None or subject.system.product in options.products]


def _install(rows: Sequence[Row], options: Options) -> dict[str, str]:
    """Installs everything first, so that no build disturbs a measurement. Returns why each missing peer is."""
    for part in ("geminga", "java", "generator"):
        locate(part)
    missing = {}
    for product in sorted({each.system.product for row in rows for each in _chosen(row, options) if each.system}):
        try:
            locate(product)
        except BenchError as error:
            say(f"{error}; comparing with the rest")
            missing[product] = str(error)
    return missing


def _measure_row(row: Row, lab: Lab, options: Options, missing: dict[str, str]) -> Result:
    result = Result(options.effort.scale, versions={"java": version_of("java")})
    subjects = _chosen(row, options)
    for subject in subjects:
        if subject.system and subject.system.product in missing:
            result.failures[subject.title] = missing[subject.system.product]
        elif subject.system:
            result.versions[subject.system.product] = version_of(subject.system.product)

    rounds = min(options.effort.rounds, row.rounds_max or options.effort.rounds)
    for index in range(rounds):
        result.rounds.append({})
        # Each round starts with another subject, so that none always follows the same one.
        first = index % max(1, len(subjects))
        for subject in subjects[first:] + subjects[:first]:
            if subject.title not in result.failures:
                say(f"{row.name}, round {index + 1} of {rounds}: {subject.title}")
                _measure_subject(row, subject, lab, result)
            result.save(options.results, row.name)
    return result


def _measure_subject(row: Row, subject: Subject, lab: Lab, result: Result) -> None:
    began = time.monotonic()
    try:
        figures = subject.measure(lab)
    except Exception as error:
        # Whatever went wrong, the other subjects and rows go on.
        say(f"FAILED: {error if isinstance(error, BenchError) else traceback.format_exc()}")
        result.failures[subject.title] = (str(error) or repr(error)).splitlines()[0]
        return
    result.rounds[-1][subject.title] = figures
    shown = ", ".join(f"{name} {show(figures[name])}" for name in row.columns if name in figures)
    say(f"  {shown} [{time.monotonic() - began:.0f} s]")
