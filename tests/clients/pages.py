"""The code in Markdown pages, and what they say that it prints."""

import re
from itertools import pairwise

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page, language):
    """Pairs of code and its output, which is the text block that follows it, if there is one."""
    blocks = [*BLOCK.findall(page.read_text()), ("", "")]
    return [
        (code, later if later_kind == "text" else "")
        for (kind, code), (later_kind, later) in pairwise(blocks)
        if kind == language
    ]


def matches(expected, printed):
    """White space does not count, and … stands for anything."""
    pattern = ".*".join(map(re.escape, "".join(expected.split()).split("…")))
    return re.fullmatch(pattern, "".join(printed.split()))


def aimed_at(broker, code):
    """A test's broker is not on the usual ports, where the developer's own may be."""
    return code.replace("127.0.0.1:8080", broker.address).replace("127.0.0.1:6650", broker.pulsar_address)
