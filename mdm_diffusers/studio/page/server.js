// Talking to the server. Each request is whole in itself, and names its files by id; the server asks for those it lacks.

import { sleep } from "./dom.js";
import { keptFile } from "./files.js";

class Unreachable extends Error {
  message = "The studio does not answer. Your work is safe, and this page carries on when it does.";
}

async function post(address, body, signal) {
  try {
    const response = await fetch(address, { method: "POST", headers: { "X-Studio": "1" }, body, signal });
    const isJson = response.headers.get("Content-Type") === "application/json";
    return { status: response.status, headers: response.headers, result: await (isJson ? response.json() : response.blob()) };
  } catch (error) {
    throw signal?.aborted ? error : new Unreachable();
  }
}

async function upload(id, signal) {
  const file = await keptFile(id);
  if (file.size > settings.maxBytes) throw new Error(`${file.name} is larger than ${settings.maxBytes / 1e6} MB.`);
  checked(await post(`files/${id}?${new URLSearchParams({ name: file.name.split("/").pop() })}`, file, signal));
}

function checked({ status, result }) {
  if (status !== 200) throw new Error(result.error ?? "The studio failed. Its console says why.");
  return result;
}

// The answer is parsed JSON or a Blob. The library's warnings go to `warn`.
export async function ask(name, body = {}, { signal, warn } = {}) {
  for (const sent = new Set(); ;) {
    const answer = await post(`api/${name}`, JSON.stringify(body), signal), missing = answer.result.missing ?? [];
    if (!missing.length || missing.some(id => sent.has(id))) {
      const warning = decodeURIComponent(answer.headers.get("X-Warning") ?? "");
      if (warning) warn?.(warning);
      return checked(answer);
    }
    for (const id of missing) await upload(id, signal).then(() => sent.add(id));
  }
}

// The result of `request()`, which is made again for as long as the server is away.
export async function patiently(request, onUnreachable = () => {}) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      onUnreachable(error);
      await sleep(1000);
    }
  }
}

// What the page builds its controls from.
export const settings = await patiently(() => ask("settings"));
