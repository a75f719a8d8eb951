"""What bench/run runs."""

import resource
import signal
import sys

from . import page, report
from .errors import BenchError
from .lab import say
from .options import parse_options
from .results import load_results
from .rows import ROWS
from .runner import measure_rows


def main() -> bool:
    options = parse_options([row.name for row in ROWS], [row.name for row in ROWS if row.is_quick])
    chosen = [row for row in ROWS if row.name in options.rows]
    if options.page:
        # A page without markers is better found before a long run than after it.
        page.split(options.page)
    earlier = load_results(options.results) if options.measures else {}
    succeeded = measure_rows(chosen, options) if options.measures else True

    results = load_results(options.results)
    saved = [(row, results[row.name]) for row in ROWS if row.name in results]
    if not saved:
        raise BenchError(f"{options.results} has no results")
    print(report.for_terminal([(row, result) for row, result in saved if row in chosen], earlier))
    say(f"The results are in {options.results}")
    if options.page:
        page.write(options.page, saved, [row for row in ROWS if row.name not in results])
    return succeeded


if __name__ == "__main__":
    # These then unwind as Ctrl-C does, which stops the servers and removes their files.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    _, open_files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files_max, open_files_max))
    try:
        sys.exit(0 if main() else 1)
    except (BenchError, OSError) as error:
        sys.exit(f"bench/run: {error}")
    except KeyboardInterrupt:
        sys.exit("bench/run: interrupted")
