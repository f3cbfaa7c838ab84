"""A network under a policy: models, an agent, and callers with keys."""

import json
import uuid

import yaml
from aiohttp import web

from tests.support.model import responding

AGENT_KEY, FRONTIER_KEY = "agent-secret-0123456789", "frontier-secret-0123456789"
SESSION = "X-Hermes-Session-Id"


def key_of(caller):
    return f"{caller}-key-0123456789abcdef"


def bearer(caller):
    return {"Authorization": f"Bearer {key_of(caller)}"}


def caller(name, routes, **fields):
    routes = {
        to: {"capabilities": route} if isinstance(route, list) else route for to, route in routes.items()
    }
    return {name: {"key": key_of(name), "routes": routes, **fields}}


def routing_block(hop, max_hops=None, task="Review it."):
    """As Herald writes it."""
    fields = ["trace_id: trace-1", f"edge_id: edge-{hop}", f"hop_count: {hop}", "parent_edge_id: edge-0"]
    fields += [f"max_hops: {max_hops}"] if max_hops else []
    lines = ["[HERALD ROUTING CONTEXT]", *fields, "Copy these when you forward.", "[/HERALD ROUTING CONTEXT]"]
    return "\n".join([*lines, "", task])


def act_as_agent(server):
    """Gives a scripted server the routes of Hermes's API."""

    async def start_run(_request):
        run = f"run_{uuid.uuid4().hex}"
        usage = {"input_tokens": 900, "output_tokens": 100}
        server.routes[f"/v1/runs/{run}"] = responding(200, {"status": "completed", "usage": usage})
        for action in ("stop", "approval"):
            server.routes[f"/v1/runs/{run}/{action}"] = responding(200, {"run_id": run})
        return web.json_response({"run_id": run, "status": "started"}, status=202)

    async def create_session(_request):
        return web.json_response({"session": {"id": f"api_{uuid.uuid4().hex}"}}, status=201)

    listed = [{"id": "tutor-profile", "root": "tutor-profile", "parent": None}]
    listed += [{"id": name, "root": f"real-{name}", "parent": "tutor-profile"} for name in ("fast", "costly")]
    server.routes |= {
        "/v1/runs": start_run,
        "/api/sessions": create_session,
        "/v1/models": responding(200, {"data": listed}),
        "/v1/health": responding(200, {"status": "ok"}),
    }


class Network:
    """`document` is the policy. Change it, then `start` or `reload`."""

    def __init__(self, start, folder, model, frontier, agent):
        self.model, self.frontier, self.agent = model, frontier, agent
        self.file = folder / "policy.yaml"
        self._start = start
        self.document = {
            "version": 1,
            "default_upstream": "local",
            "upstreams": {
                "local": {"kind": "model", "url": model.url},
                "frontier": {
                    "kind": "model",
                    "url": frontier.url,
                    "api_key": FRONTIER_KEY,
                    "lane": "improvement",
                },
                "tutor": {"kind": "agent", "url": agent.root, "api_key": AGENT_KEY},
            },
            "callers": caller("emily", {"local": ["infer"], "tutor": ["chat", "dispatch"]}, max_hops=3)
            | caller("otto", {"local": ["infer"], "tutor": ["chat", "dispatch"]})
            | caller("operator", {}, admin=True),
        }

    def route(self, name, to):
        return self.document["callers"][name]["routes"][to]

    def text(self):
        return yaml.dump(self.document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)

    async def start(self, **settings):
        self.file.write_text(self.text())
        self.proxy = await self._start(None, policy=self.file, **settings)
        return self

    async def reload(self):
        self.file.write_text(self.text())
        response = await self.call("operator", "/admin/reload", b"")
        assert response.status == 200, response.data

    async def call(self, name, path, body=None, method=None, **headers):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json", **(bearer(name) if name else {}), **headers}
        response = await self.proxy.fetch(
            path, method or ("GET" if body is None else "POST"), data=data, headers=headers
        )
        response.value = json.loads(response.data) if response.content_type == "application/json" else None
        return response

    async def denied(self, code, *arguments, status=403, **headers):
        """Asserts the denial, and that no upstream heard of the call. Returns its message."""
        servers = (self.model, self.frontier, self.agent)
        before = [len(server.seen) for server in servers]
        response = await self.call(*arguments, **headers)
        error = response.value["error"]
        error = error if isinstance(error, dict) else response.value | {"message": error}  # Ollama's shape
        assert (response.status, error["code"]) == (status, code), response.data
        assert [len(server.seen) for server in servers] == before
        return error["message"]

    async def calls(self, query=""):
        return (await self.call("operator", f"/admin/calls?{query}")).value["items"]
