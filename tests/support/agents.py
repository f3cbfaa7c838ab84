"""The real coding agents, each in a home of its own, and the scripted model that each talks to."""

import asyncio
import json
import os
import platform
import subprocess
from pathlib import Path

from tests.support.apis import Chat, Messages, Responses, Step, named, new_id
from tests.support.proxy import ROOT, TOOLWEIR

LOGIN = "the-users-own-login"
_OFF = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "PI_OFFLINE",
    "OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_DEFAULT_PLUGINS",
    "OPENCODE_DISABLE_LSP_DOWNLOAD", "OPENCODE_DISABLE_CLAUDE_CODE", "OPENCODE_DISABLE_EXTERNAL_SKILLS",
)  # fmt: skip


def modules():
    return Path(os.environ["AGENTS_PREFIX"], "node_modules")


class ChatWithTitles(Chat):
    async def handle(self, request):
        if "tools" in await request.json():
            return await super().handle(request)
        return await self.stream(request, self.reply({}, Step("A title"), 1)[1])


class CodeMode(Responses):
    """Codex's default model runs every tool through a script."""

    def reply(self, body, step, tokens):
        if not step.calls or step.calls[0][0] != "exec":
            return super().reply(body, step, tokens)
        item = {
            "type": "custom_tool_call",
            "call_id": new_id("call"),
            "name": "exec",
            "input": step.calls[0][1],
        }
        whole = {"id": new_id("resp"), "status": "completed", "output": [item]}
        done = {"type": "response.output_item.done", "output_index": 0, "item": item}
        return whole, named([done, {"type": "response.completed", "response": whole}])

    def results_in(self, body):
        outputs = (each["output"] for each in body["input"] if each.get("type", "").endswith("call_output"))
        return [each if isinstance(each, str) else each[-1]["text"] for each in outputs]

    def assert_each_extends_the_last(self):
        for earlier, later in zip(self.sent, self.sent[1:], strict=False):
            assert later["input"][: len(earlier["input"])] == earlier["input"]


class Agent:
    def __init__(self, folder, model):
        self.model, self.api = model, self.kind(model)
        self.home, self.project, self.data = folder / "home", folder / "project", folder / "data"
        self.written = {}
        subprocess.run(["git", "init", "-q", self.project], check=True)
        cpu = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
        # Their packages' install scripts, which are not run, would put the first two on PATH.
        programs = [f"@anthropic-ai/claude-code-linux-{cpu}", f"opencode-linux-{cpu}/bin", ".bin"]
        programs += modules().glob("@openai/codex-*/vendor/*/codex-path")
        self.env = dict.fromkeys(_OFF, "1") | {
            "PATH": os.pathsep.join([*(str(modules() / each) for each in programs), os.environ["PATH"]]),
            "HOME": str(self.home),
            "PWD": str(self.project),
            "TMPDIR": str(folder),
            "SHELL": "/bin/bash",
            "PYTHONPATH": str(ROOT),
            "PI_TELEMETRY": "0",
            "npm_config_offline": "true",
        }

    def write(self, name, content):
        file = self.home / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        self.written[file] = file.read_bytes()

    async def say(self, words, *flags, again=False, options=(), through_toolweir=True):
        """Returns what it printed."""
        ours = [*TOOLWEIR, "run", self.name, "--data", self.data, *options, "--"]
        process = await asyncio.create_subprocess_exec(
            *map(str, [*(ours if through_toolweir else [self.name]), *self.arguments(words, again), *flags]),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.project,
            env=self.env,
        )
        try:
            printed = (await asyncio.wait_for(process.communicate(), 120))[0].decode()
        finally:
            if process.returncode is None:
                process.kill()
        assert (process.returncode, self.api.script) == (0, []), printed
        return printed

    def shell(self, command):
        return Step(calls=[("bash", {"command": command, "description": "Run it"})])


class Claude(Agent):
    name, kind = "claude", Messages

    def configure(self, url, servers=None, **settings):
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": LOGIN}
        allowed = ["Bash", "Read", *(f"mcp__{name}" for name in servers or ())]
        self.write(".claude/settings.json", {"env": variables, "permissions": {"allow": allowed}} | settings)
        if servers:
            listed = {name: {"type": "http", "url": url} for name, url in servers.items()}
            (self.home / ".claude.json").write_text(json.dumps({"mcpServers": listed}))

    def arguments(self, words, again):
        return ["-p", words, "--permission-mode", "default", *["--continue"] * again]

    def shell(self, command, **more):
        return Step(calls=[("Bash", {"command": command, **more})])

    def read(self, name):
        return Step(calls=[("Read", {"file_path": str(self.project / name)})])

    def mcp(self, server, tool, **arguments):
        return Step(calls=[(f"mcp__{server}__{tool}", arguments)])


class Codex(Agent):
    name, kind = "codex", CodeMode
    OFFLINE = """check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.apps = false
features.plugins = false
features.remote_plugin = false
features.daemon_auto_start = false
features.daemon_updates = false
features.api_key_model_discovery = false
features.unbounded_connection_retries = false
"""

    def configure(self, url, servers=None):
        self.env["LAB_KEY"] = LOGIN
        provider = f'name = "lab", base_url = "{url}/v1", env_key = "LAB_KEY", wire_api = "responses"'
        lines = ['model_provider = "lab"', f"model_providers.lab = {{{provider}}}"]
        lines += [
            f'mcp_servers.{name} = {{url = "{at}", required = true}}' for name, at in (servers or {}).items()
        ]
        lines += [f'projects."{self.project}".trust_level = "trusted"']
        self.write(".codex/config.toml", self.OFFLINE + "\n".join(lines) + "\n")

    def arguments(self, words, again):
        return ["exec", "-s", "danger-full-access", *["resume", "--last"] * again, words]

    def shell(self, command, tokens=None):
        """A model may ask for more of the output than Codex gives by default."""
        limit = {"max_output_tokens": tokens} if tokens else {}
        script = f"text(await tools.exec_command({json.dumps({'cmd': command} | limit)}));"
        return Step(calls=[("exec", f"// @exec: {json.dumps(limit)}\n" * bool(tokens) + script)])

    def read(self, name):
        return self.shell(f"cat {name}")

    def mcp(self, server, tool, **arguments):
        name = f"mcp__{server}__{tool}".replace("-", "_")
        return Step(calls=[("exec", f"text(await tools.{name}({json.dumps(arguments)}));")])


class Opencode(Agent):
    name, kind = "opencode", ChatWithTitles

    def configure(self, url, servers=None, **settings):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": LOGIN},
            "models": {"m": {"limit": {"context": 200_000, "output": 8000}}},
        }
        config = {
            "$schema": "https://opencode.ai/config.json",  # or opencode itself adds it
            "autoupdate": False,
            "share": "disabled",
            "model": "lab/m",
            "permission": "allow",
            "provider": {"lab": provider},
            "enabled_providers": ["lab"],
            "mcp": {name: {"type": "remote", "url": at} for name, at in (servers or {}).items()},
        }
        self.write(".config/opencode/opencode.json", config | settings)

    def arguments(self, words, again):
        return ["run", *["--continue"] * again, words]

    def read(self, name):
        return Step(calls=[("read", {"filePath": str(self.project / name)})])

    def mcp(self, server, tool, **arguments):
        return Step(calls=[(f"{server}_{tool}", arguments)])


class Pi(Agent):
    name, kind = "pi", Chat
    # pi has no MCP client, and its users add one as an extension.
    MCP = """
import { Client } from "SDK/index.js";
import { StreamableHTTPClientTransport } from "SDK/streamableHttp.js";
export default async function (pi) {
  for (const [server, url] of Object.entries(SERVERS)) {
    const client = new Client({ name: "pi", version: "1" });
    await client.connect(new StreamableHTTPClientTransport(new URL(url)));
    pi.on("session_shutdown", () => client.close());
    for (const { name, description, inputSchema: parameters } of (await client.listTools()).tools) {
      const execute = (_id, given) => client.callTool({ name, arguments: given });
      pi.registerTool({ name: `${server}_${name}`, label: name, description, parameters, execute });
    }
  }
}
"""

    def configure(self, url, servers=None, api="openai-completions"):
        provider = {"baseUrl": f"{url}/v1", "api": api, "apiKey": LOGIN, "models": [{"id": "m"}]}
        self.write(".pi/agent/models.json", {"providers": {"lab": provider}})
        if servers:
            source = self.MCP.replace(
                "SDK", str(modules() / "@modelcontextprotocol/sdk/dist/esm/client")
            ).replace("SERVERS", json.dumps(servers))
            self.write(".pi/agent/extensions/mcp.js", source)

    def arguments(self, words, again):
        return ["--provider", "lab", "--model", "m", *["--continue"] * again, "-p", words]

    def shell(self, command):
        return Step(calls=[("bash", {"command": command})])

    def read(self, name):
        return Step(calls=[("read", {"path": name})])

    mcp = Opencode.mcp


AGENTS = (Claude, Codex, Opencode, Pi)
