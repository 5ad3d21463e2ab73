// Talking to the server. It forgets a page whose connection drops, so the page keeps its uploads and sends them again.

const uploads = new Map();
let opening;

function formOf(fields) {
  const form = new FormData();
  for (const [name, value] of fields) form.append(name, value);
  return form;
}

async function post({ key, settings }, name, fields) {
  const files = fields.map(([, value]) => value).filter(value => value instanceof File);
  if (files.length > settings.maxFiles || files.reduce((sum, file) => sum + file.size, 0) > settings.maxBytes) {
    throw new Error(`That is too much: send up to ${settings.maxFiles} files and ${settings.maxBytes / 1e6} MB at once.`);
  }
  const body = fields.length ? formOf(fields) : null;
  const response = await fetch(`api/${name}`, { method: "POST", headers: { "X-Visit": key }, body });
  if (response.status >= 500) throw new Error("The studio failed. Its console says why.");
  if (!response.ok) throw new Error(await response.text());
  return response.headers.get("Content-Type") === "application/json" ? response.json() : response.blob();
}

export function connect() {
  return opening ??= new Promise((resolve, reject) => {
    const socket = new WebSocket(new URL("visit", location.href.replace(/^http/, "ws")));
    const lose = () => {
      socket.onclose = opening = null;
      removeEventListener("pagehide", lose);
      socket.close();
      reject(new Error("The studio does not answer. Start it again, and this page carries on."));
    };
    addEventListener("pagehide", socket.onclose = lose);
    socket.onmessage = async ({ data }) => {
      const visit = JSON.parse(data);
      try {
        for (const [name, fields] of uploads.values()) await post(visit, name, fields);
        resolve(visit);
      } catch (error) {
        reject(error);
        lose();
      }
    };
  });
}

// `fields` are pairs of a name and a value. The answer is parsed JSON or a Blob.
export const ask = async (name, fields = []) => post(await connect(), name, fields);

// Repeat this request on any new connection, in place of the last one for that slot.
export const remember = (slot, name, fields) => uploads.set(slot, [name, fields]);
