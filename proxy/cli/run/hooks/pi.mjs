// Toolweir's extension for pi. `toolweir run pi` loads it.
import { execFileSync } from "node:child_process";
import { tmpdir } from "node:os";
import { dirname } from "node:path";
import { digestOf } from "./handover.mjs";

const KNOWN_APIS = /^(openai-|anthropic-|mistral-)/;
// After a failure, only this notice has the file's path.
const NOTICE = /\n\n\[Showing [^\n]* Full output: ([^\n]*\/pi-bash-\w+\.log)\](\n\nCommand [^\n]*)?$/;
const COMPARED_CHARACTERS = 200;

// pi loads an extension again for each session, and its models may still have our URLs by then.
const state = (globalThis[Symbol.for("toolweir")] ??= { originals: new Map(), routes: new Map() });

const nameOf = (model) => `${model.provider}/${model.id}`;

function find(model, url) {
  if (!KNOWN_APIS.test(model.api)) {
    return { notice: `toolweir: ${nameOf(model)} speaks ${model.api}, which Toolweir does not read` };
  }
  try {
    const [program, ...words] = JSON.parse(process.env.TOOLWEIR_FINDER);
    return JSON.parse(execFileSync(program, words, { input: url, encoding: "utf8", stdio: "pipe" }));
  } catch (error) {
    return { notice: `toolweir: no proxy could be started: ${error.message}` };
  }
}

export default function (pi) {
  let request = "";
  let handover;

  function route(_event, context) {
    const { model } = context;
    if (!model) return;
    // A provider takes one URL for all of its models, so each one's own is noted first.
    for (const each of [...context.modelRegistry.getAll(), model]) {
      if (!state.originals.has(nameOf(each))) state.originals.set(nameOf(each), each.baseUrl);
    }
    const original = state.originals.get(nameOf(model));
    const key = `${KNOWN_APIS.test(model.api)} ${original}`;
    if (!state.routes.has(key)) {
      const found = find(model, original);
      if (!found.baseUrl && !context.hasUI) {
        process.stderr.write(`${found.notice}\n`);
        process.exit(1);
      }
      state.routes.set(key, found);
      const notice = found.baseUrl ? found.notice : `${found.notice}. Its calls go past Toolweir.`;
      if (context.hasUI) context.ui.notify(notice, found.baseUrl ? "info" : "error");
      else process.stderr.write(`${notice}\n`);
    }
    const found = state.routes.get(key);
    const baseUrl = found.baseUrl ?? original;
    handover = found.handover;
    if (model.baseUrl !== baseUrl) pi.registerProvider(model.provider, { baseUrl });
  }

  pi.on("session_start", route);
  pi.on("model_select", route);
  pi.on("before_agent_start", (event, context) => {
    request = event.prompt;
    route(event, context);
  });

  pi.on("tool_result", async (event) => {
    const text = event.content[0]?.text ?? "";
    const notice = handover && event.toolName === "bash" && NOTICE.exec(text);
    if (!notice) return undefined;
    const [, file, status = ""] = notice;
    // Any output can imitate the notice, so the file must lie where pi saves, and end as the output did.
    if (dirname(file) !== tmpdir()) return undefined;
    const ending = text.slice(0, notice.index).slice(-COMPARED_CHARACTERS).trimEnd();
    const question = (result) => ({
      tool: event.toolName,
      call_id: event.toolCallId,
      arguments: JSON.stringify(event.input),
      request,
      result,
      stock_size: Buffer.byteLength(text),
      exit_code: event.isError ? Number(/code (\d+)$/.exec(status)?.[1]) : 0,
    });
    const digest = await digestOf(handover, file, (result) => ending && result.trimEnd().endsWith(ending) && question(result));
    if (!digest) return undefined;
    return { content: [{ type: "text", text: `${digest}\n\n[Full output: ${file}]${status}` }, ...event.content.slice(1)] };
  });
}
