// For opencode and pi, which cut a long output and save the whole of it in a file.
import { readFile, stat } from "node:fs/promises";

const PROTOCOL = 1;
// With JSON's escapes, this still fits in --max-body.
const LARGEST_BYTES = 20_000_000;
const GREETING_MS = 3_000;
const WORK_MS = 60_000;

async function ask(url, message) {
  const key = process.env.TOOLWEIR_API_KEY;
  const response = await fetch(url, {
    method: message ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    body: message && JSON.stringify(message),
    redirect: "error",
    signal: AbortSignal.timeout(message ? WORK_MS : GREETING_MS),
  });
  return response.json();
}

// `resultIn` makes the proxy's question of the file's text, or gives nothing if the file is not the right one.
// Whatever fails, there is no digest, and the agent keeps its own cut.
export async function digestOf(proxy, file, resultIn) {
  try {
    if ((await stat(file)).size > LARGEST_BYTES) return undefined;
    const result = resultIn(await readFile(file, "utf8"));
    // The greeting shows that the port is still Toolweir's, before any output is sent to it.
    if (!result || (await ask(`${proxy}/plugin`)).protocol !== PROTOCOL) return undefined;
    return (await ask(`${proxy}/plugin/results`, result)).digest ?? undefined;
  } catch {
    return undefined;
  }
}
