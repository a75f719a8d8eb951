"""TCP proxies: one that notes which commands of the binary protocol pass through it, and one that can hang."""

import socket
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Event, Thread

SUBSCRIBE, PRODUCER, SEND, MESSAGE, CLOSE_PRODUCER, CLOSE_CONSUMER = 4, 5, 6, 9, 15, 16
PRODUCER_SUCCESS, PONG, AUTH_RESPONSE = 17, 19, 37


def hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Passage(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.connection)
        if not (target := self.server.target):
            return
        with suppress(OSError), socket.create_connection(target.split(":")) as broker, broker.makefile("rb") as answers:
            broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = Thread(target=self.copy, args=[answers, self.connection], daemon=True)
            back.start()
            self.copy(self.rfile, broker)
            back.join()

    def copy(self, source, destination):
        with suppress(OSError):
            while length := source.read(4):
                frame = source.read(int.from_bytes(length, "big"))
                # After the command's length come its first field's tag, and that field: its type.
                self.server.commands.extend(frame[5:6])
                destination.sendall(length + frame)
        hang_up(destination)


class Relay(ThreadingTCPServer):
    """Closes every new connection while it has no `target`."""

    daemon_threads = True
    request_queue_size = 64
    passage = Passage

    def __init__(self, target=None):
        super().__init__(("127.0.0.1", 0), self.passage)
        self.target, self.commands, self.connections = target, [], []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"pulsar://{self.address}"
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.cut()
        self.server_close()

    def cut(self):
        self.target = None
        for connection in self.connections:
            hang_up(connection)

    def attachments(self):
        """Changes whenever a client is told to attach again, or does."""
        return [it for it in self.commands if it in (SUBSCRIBE, PRODUCER, CLOSE_PRODUCER, CLOSE_CONSUMER)]


class Pipe(Passage):
    def copy(self, source, destination):
        with suppress(OSError):
            while data := source.read1():
                self.server.is_flowing.wait()
                if destination is self.connection:
                    time.sleep(self.server.delay)
                if not (self.server.drops_answers and destination is self.connection):
                    destination.sendall(data)
        hang_up(destination)


class Link(Relay):
    """Stands before a server of any protocol, and can make it seem hung or gone."""

    passage = Pipe
    drops_answers = False
    # Of each answer, in seconds.
    delay = 0

    def __init__(self, server):
        self.server, self.is_flowing = server, Event()
        super().__init__()
        self.mend()

    def hang(self):
        self.is_flowing.clear()

    def cut(self):
        super().cut()
        self.is_flowing.set()

    def mend(self):
        self.target = self.server
        self.is_flowing.set()
