"""Chooses a call's relay. This is the only place where the pipeline looks at the upstream's kind."""

from interceptors.conversation.memory import Memory
from interceptors.conversation.standing import Standing
from interceptors.dialects.resent import ResentHistories
from interceptors.policy.operations import Operation
from interceptors.policy.upstreams import Kind
from proxy.core.call import Authorised
from proxy.relays.agent import AgentRelay
from proxy.relays.agent_models import AgentModels
from proxy.relays.base import Outbound, Relay
from proxy.relays.commits import Commits
from proxy.relays.discovery import Discovery
from proxy.relays.evals import EvalSaver
from proxy.relays.look_ahead import LookAhead
from proxy.relays.mcp import McpRelay
from proxy.relays.mcp_sessions import Sessions
from proxy.relays.model import ModelRelay, ModelServices
from proxy.relays.plain import PlainRelay
from proxy.relays.servers import ServerProbe
from proxy.relays.tunnel import TunnelRelay
from proxy.transport.downstream import Downstream
from storage.store import Store


class Relays:
    """It holds what each kind of relay remembers between calls."""

    def __init__(
        self,
        outbound: Outbound,
        store: Store,
        histories: ResentHistories,
        evals: EvalSaver,
        standing: Standing,
    ) -> None:
        self.discovery = Discovery(outbound.client)
        self._outbound = outbound
        self._store = store
        self._evals = evals
        memory = Memory(store)
        probe = ServerProbe(outbound.client, memory.servers)
        threads = outbound.pools.calls
        look_ahead = LookAhead(probe, outbound.warm_ups, threads)
        self._models = ModelServices(memory, histories, Commits(threads), probe, look_ahead, evals, standing)
        self._agent_models = AgentModels(outbound.client)
        self._mcp_sessions = Sessions()

    def choose(self, call: Authorised, downstream: Downstream) -> Relay:
        outbound, operation = self._outbound, call.ask.endpoint.operation
        if operation is Operation.TUNNEL:
            return TunnelRelay(call, downstream, outbound)
        if operation is Operation.MCP:
            return McpRelay(call, downstream, outbound, self._store, self._mcp_sessions)
        if call.grant.upstream.kind is Kind.AGENT:
            return AgentRelay(call, downstream, outbound, self._store, self._agent_models, self._evals)
        if call.dialect and call.payload.fields:
            return ModelRelay(call, downstream, outbound, call.dialect, self._models)
        return PlainRelay(call, downstream, outbound)
