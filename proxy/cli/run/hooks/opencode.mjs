// Toolweir's plugin for opencode. `toolweir run opencode` loads it.
import { digestOf } from "./handover.mjs";

const STATUS = /\n\n<shell_metadata>\n[^<]*<\/shell_metadata>$/;

export const Toolweir = async () => {
  const proxy = process.env.TOOLWEIR_HANDOVER;
  const routed = JSON.parse(process.env.TOOLWEIR_PROVIDERS ?? "[]");
  // These were set for opencode's start alone, and the model's commands must not inherit them.
  for (const name of JSON.parse(process.env.TOOLWEIR_BORROWED ?? "[]")) delete process.env[name];
  const requests = new Map();
  const providers = new Map();
  return {
    "chat.message": async ({ sessionID }, { parts }) => {
      const said = parts.filter((part) => part.type === "text" && !part.synthetic);
      requests.set(sessionID, said.map((part) => part.text).join("\n"));
    },
    "chat.params": async ({ sessionID, agent, model }) => {
      if (agent !== "title") providers.set(sessionID, model.providerID);
    },
    "tool.execute.after": async ({ tool, callID, sessionID, args }, output) => {
      const { outputPath, exit } = output?.metadata ?? {};
      // A model that is not called through the proxy could not read on from a digest.
      if (!outputPath || !routed.includes(providers.get(sessionID))) return;
      const digest = await digestOf(proxy, outputPath, (result) => ({
        tool,
        call_id: callID,
        arguments: JSON.stringify(args),
        request: requests.get(sessionID),
        result,
        exit_code: exit,
        stock_size: Buffer.byteLength(output.output),
        // opencode stops reading when a command exits, and nothing shows whether it had read all.
        may_lack_ends: exit !== undefined,
      }));
      if (digest) output.output = `${digest}\n\nOutput saved to: ${outputPath}${output.output.match(STATUS) ?? ""}`;
    },
  };
};
