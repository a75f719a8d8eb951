"""Answers requests to call the Python client. ../README.md has the protocol."""

import json
import os
import sys
from itertools import count
from threading import Lock, Thread

from endpoints import Client, Handle


class Root:
    def connect(self, url, options):
        return Client(url, **options)


class Server:
    def __init__(self, output):
        self.output, self.lock = output, Lock()
        self.objects, self.handles = {0: Root()}, count(1)

    def call(self, request):
        result = getattr(self.objects[request["on"]], request["call"])(*request["with"])
        if not isinstance(result, Handle):
            return {"value": result}
        handle = next(self.handles)
        self.objects[handle] = result
        return {"handle": handle}

    def answer(self, request):
        try:
            answer = self.call(request)
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        with self.lock:
            print(json.dumps({"id": request["id"], **answer}), file=self.output, flush=True)


def main():
    server = Server(os.fdopen(os.dup(1), "w"))
    # The library logs to standard output.
    os.dup2(2, 1)
    for line in sys.stdin:
        Thread(target=server.answer, args=[json.loads(line)], daemon=True).start()
    # Calls may still be waiting inside the library.
    os._exit(0)


main()
