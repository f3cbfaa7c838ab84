"""A Hermes plugin that makes the requests of Herald and of `escalate_remote`, from the same settings."""

import json
import os
import urllib.request
from pathlib import Path


def _post(url, key, body, **headers):
    headers |= {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=120) as response:
        return json.load(response)


def _post_to(profile, path, body, **headers):
    from hermes_cli.config import load_config

    target = load_config()["hermes_herald"]["profiles"][profile]
    return _post(target["url"] + path, target["api_key"], body, **headers)


def _saying(text, model):
    return {"model": model, "messages": [{"role": "user", "content": text}]}


def dispatch_chat(profile, text):
    state = Path(os.environ["HERMES_HOME"], "hermes-herald-state.json")
    if not state.exists():
        session = _post_to(profile, "/api/sessions", {"title": f"Herald: {profile}"})["session"]
        state.write_text(json.dumps({profile: session["id"]}))
    session = {"X-Hermes-Session-Id": json.loads(state.read_text())[profile]}
    return _post_to(profile, "/v1/chat/completions", _saying(text, "hermes-agent"), **session)["choices"]


def dispatch_agent(profile, text):
    return _post_to(profile, "/v1/runs", {"input": text})


def escalate_remote(text):
    url, key = os.environ["ECOSEEK_BROKER_URL"], os.environ["ECOSEEK_BROKER_KEY"]
    return _post(f"{url}/v1/chat/completions", key, _saying(text, "hermes"))["choices"]


def register(ctx):
    for tool in (dispatch_chat, dispatch_agent, escalate_remote):
        ctx.register_tool(
            name=tool.__name__,
            toolset="household",
            schema={"name": tool.__name__, "parameters": {"type": "object", "properties": {}}},
            handler=lambda arguments, tool=tool, **_: json.dumps(tool(**arguments)),
        )
