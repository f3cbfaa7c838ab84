"""A call that no dialect reads, such as one for embeddings. Only an alias changes it."""

from proxy.relays.base import Relay


class PlainRelay(Relay):
    async def _relay(self) -> None:
        await self._pass_through(self.call.body_with(self.call.edits))
