"""The command line."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

BENCH_FOLDER = Path(__file__).resolve().parents[1]
PRODUCTS = ("geminga", "pulsar", "kafka", "nats", "redis")
MILLION = 1_000_000


@dataclass(frozen=True)
class Effort:
    """How long and how large the measurements are."""

    rounds: int
    seconds: float
    warm_up: float
    scale: float
    topics: int
    check_every: int

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


FULL = Effort(rounds=3, seconds=3, warm_up=45, scale=1, topics=MILLION, check_every=1)
QUICK = Effort(rounds=1, seconds=2, warm_up=4, scale=0.05, topics=1000, check_every=1)


@dataclass(frozen=True)
class Options:
    rows: list[str]
    products: list[str]
    effort: Effort
    measures: bool
    page: Path | None
    results: Path
    scratch: Path


def parse_options(row_names: list[str], quick_row_names: list[str]) -> Options:
    parser = _describe_flags(row_names)
    flags = parser.parse_args()
    for given, known in ((flags.only + flags.skip, row_names), (flags.systems, PRODUCTS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{unknown[0]} is not one of {', '.join(known)}")

    defaults = vars(QUICK if flags.quick else FULL)
    effort = Effort(
        **{name: usual if vars(flags)[name] is None else vars(flags)[name] for name, usual in defaults.items()}
    )
    if min(effort.rounds, effort.seconds, effort.scale, effort.check_every) <= 0 or effort.topics < 10:
        parser.error("--rounds, --seconds, --scale and --check-every must be above 0, and --topics at least 10")

    # A partial run must not replace the results that the page is written from.
    kind = "quick" if flags.quick else "trial" if flags.systems or flags.scale else "full"
    target = Path(os.environ["BENCH_TARGET"]) / "bench"
    chosen = flags.only or (quick_row_names if flags.quick else row_names)
    return Options(
        rows=[name for name in row_names if name in chosen and name not in flags.skip],
        products=flags.systems or (["geminga"] if flags.quick else list(PRODUCTS)),
        effort=effort,
        measures=not flags.report,
        page=flags.write,
        results=flags.results or target / kind,
        scratch=(flags.scratch_dir or target).resolve(),
    )


def _names(text: str) -> list[str]:
    return text.split(",")


def _describe_flags(row_names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Compares Geminga with its peers and with this machine's limits.",
        epilog=f"Rows: {', '.join(row_names)}. BENCH_GEMINGA_BINARY names a program to use in place of a release "
        "build, and BENCH_JAVA the `java` to run. The exit status is 1 if a measurement failed; a missed target is "
        "not a failure.",
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="Geminga and the limits only, at small sizes, in under two minutes")
    add("--only", type=_names, default=[], metavar="ROW,...", help="measure these rows")
    add("--skip", type=_names, default=[], metavar="ROW,...", help="leave these rows out")
    add("--systems", type=_names, default=[], metavar="NAME,...", help=f"any of {', '.join(PRODUCTS)}")
    add("--rounds", type=int, metavar="N", help=f"how often to measure each system (default: {FULL.rounds})")
    add("--seconds", type=float, metavar="S", help=f"the length of a timed measurement (default: {FULL.seconds})")
    add("--warm-up", type=float, metavar="S", help=f"the longest warm-up of a JVM for a row (default: {FULL.warm_up})")
    add("--scale", type=float, metavar="PART", help="shrink the backlog and the counts of active topics and sockets")
    add("--topics", type=int, metavar="N", help=f"the size of the row many-topics (default: {FULL.topics})")
    add("--check-every", type=int, metavar="N", help="in that row, receive from one topic in N (default: from all)")
    add("--report", action="store_true", help="measure nothing, and report the saved results")
    page = BENCH_FOLDER.parent / "docs" / "performance.md"
    add("--write", type=Path, nargs="?", const=page, metavar="PAGE", help="update docs/performance.md, or this page")
    add("--results", type=Path, metavar="DIR", help="where results are kept (default: under target/bench)")
    add("--scratch-dir", type=Path, metavar="DIR", help="a folder on the disk to measure (default: target/bench)")
    return parser
