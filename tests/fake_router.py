"""Stands in for vllm-router in the quick tests. Those marked `engine` hold the real one to the same."""

import argparse
import os
from collections import Counter

import aiohttp
from aiohttp import web

_PASSED_HEADERS = ("Authorization", "Content-Type")


class FakeRouter:
    def __init__(self, arguments, die_after=None):
        parser = argparse.ArgumentParser(allow_abbrev=False)
        parser.add_argument("--policy")
        parser.add_argument("--prometheus-port", type=int)
        parser.add_argument("--worker-urls", nargs="+")
        self._options, _ = parser.parse_known_args(arguments)
        self._die_after = die_after
        self._routed = Counter()
        self._sessions = {}

    def app(self):
        app = web.Application(client_max_size=1 << 28)
        app.add_routes([web.get("/health", self._health), web.post("/v1/{route:.*}", self._forward)])
        app.on_startup.append(self._start)
        return app

    async def _start(self, _):
        self._session = aiohttp.ClientSession()
        metrics = web.Application()
        metrics.add_routes([web.get("/metrics", self._metrics)])
        runner = web.AppRunner(metrics)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self._options.prometheus_port).start()

    async def _health(self, _):
        return web.Response()

    async def _metrics(self, _):
        name = "vllm_router_processed_requests_total"
        lines = (f'{name}{{worker="{url}"}} {requests}\n' for url, requests in self._routed.items())
        return web.Response(text="".join(lines))

    def _choose(self, request):
        turn = self._routed.total()
        if self._options.policy == "sticky_least_loaded":
            turn = self._sessions.setdefault(request.headers.get("X-Session-ID"), len(self._sessions))
        return self._options.worker_urls[turn % len(self._options.worker_urls)]

    async def _forward(self, request):
        if self._routed.total() == self._die_after:
            os._exit(1)
        worker = self._choose(request)
        self._routed[worker] += 1
        headers = {name: request.headers[name] for name in _PASSED_HEADERS if name in request.headers}
        try:
            answer = await self._session.post(
                worker + request.path, data=await request.read(), headers=headers
            )
        except aiohttp.ClientError as fault:
            return web.Response(status=500, text=str(fault))
        response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
        async with answer:
            await response.prepare(request)
            async for data in answer.content.iter_any():
                await response.write(data)
        return response
