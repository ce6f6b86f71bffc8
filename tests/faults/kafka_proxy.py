"""Stands before a Kafka listener: it can cut the link, or imitate another kind of broker."""

import asyncio
from contextlib import contextmanager, suppress

from stilltrue.local import free_port

PRODUCE, FETCH, METADATA, API_VERSIONS = 0, 1, 3, 18


class KafkaProxy:
    """`rewrite` is given each reply's API key, version and bytes, and returns the bytes to send."""

    def __init__(self, target, rewrite=lambda _key, _version, reply: reply):
        self.target, self.port, self.rewrite = target, free_port(), rewrite
        self._is_cut = False
        self._ends = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self._close(self._ends)

    @contextmanager
    def cut(self):
        self._is_cut = True
        self._close(self._ends)
        try:
            yield
        finally:
            self._is_cut = False

    def _close(self, ends):
        for end in list(ends):
            end.close()
            self._ends.discard(end)

    async def _serve(self, from_client, to_client):
        ends, kinds = [to_client], {}  # each request's API key and version, by its correlation id

        def note(request):
            kinds[request[4:8]] = int.from_bytes(request[:2]), int.from_bytes(request[2:4])
            return request

        async def forward(reader, writer, change):
            with suppress(OSError, EOFError, RuntimeError):
                while True:
                    size = int.from_bytes(await reader.readexactly(4))
                    frame = change(await reader.readexactly(size))
                    writer.write(len(frame).to_bytes(4) + frame)
            self._close(ends)

        with suppress(OSError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target)
            ends.append(to_server)
            self._ends.update(ends)
            if not self._is_cut:
                await asyncio.gather(
                    forward(from_client, to_server, note),
                    forward(from_server, to_client, lambda r: self.rewrite(*kinds.pop(r[:4]), r)),
                )
        self._close(ends)
