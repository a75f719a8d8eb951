"""Objects that live in a driver's process. drivers/README.md has the protocol."""

import json
import subprocess
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from itertools import count
from threading import Lock, Thread

from program import PATIENCE


class RemoteError(Exception):
    """Has the text of the library's own error."""


class Driver:
    def __init__(self, process):
        self.process, self.lock = process, Lock()
        self.numbers, self.waiting = count(), {}

    def start_call(self, handle, method, arguments):
        with self.lock:
            number = next(self.numbers)
            outcome = self.waiting[number] = Future()
            request = {"id": number, "on": handle, "call": method, "with": arguments}
            print(json.dumps(request), file=self.process.stdin, flush=True)
        return outcome

    def pass_on_answers(self):
        for line in self.process.stdout:
            answer = json.loads(line)
            outcome = self.waiting.pop(answer["id"])
            if "error" in answer:
                outcome.set_exception(RemoteError(answer["error"]))
            else:
                outcome.set_result(Remote(self, answer["handle"]) if "handle" in answer else answer["value"])
        for outcome in list(self.waiting.values()):
            outcome.set_exception(EOFError("the driver has ended"))


class Remote:
    """Any attribute is a method of the driver's object."""

    def __init__(self, driver, handle):
        self._driver, self._handle = driver, handle

    def __getattr__(self, method):
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call, method)

    def _call(self, method, *arguments):
        return self.start(method, *arguments).result(PATIENCE)

    def start(self, method, *arguments):
        """Gives a future."""
        return self._driver.start_call(self._handle, method, arguments)


@contextmanager
def driver_root(words):
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        driver = Driver(process)
        listener = Thread(target=driver.pass_on_answers)
        listener.start()
        try:
            yield Remote(driver, 0)
        finally:
            process.kill()
            listener.join()
