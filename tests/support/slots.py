"""A model whose calls stay open until a test lets them through."""

import asyncio

from aiohttp import web


class Turnstile:
    def __init__(self, model):
        self.tasks, self.most_at_once = [], 0
        self._at_once, self._is_open = 0, asyncio.Event()
        model.otherwise = lambda _body: self._reply

    def open(self):
        self._is_open.set()

    async def _reply(self, request):
        self.tasks.append((await request.json())["messages"][1]["content"])
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            await self._is_open.wait()
            await asyncio.sleep(0.01)
        finally:
            self._at_once -= 1
        message = {"role": "assistant", "content": "ok"}
        return web.json_response({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
