// The token lasts as long as the tab, and is sent only by these calls.

const KEY = "traind-token";
const TIMEOUT_SECONDS = 30;

export const hasToken = () => sessionStorage.getItem(KEY) !== null;
export const signIn = (token) => sessionStorage.setItem(KEY, token);
export const signOut = () => sessionStorage.removeItem(KEY);

// The deadline covers the whole reply, and not only its headers.
async function ask(path) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` };
  const signal = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  try {
    const reply = await fetch(`api/${path}`, { headers, signal });
    return [reply, await reply.text()];
  } catch {
    const trouble = signal.aborted
      ? `did not answer within ${TIMEOUT_SECONDS} s`
      : "is out of reach";
    throw new Error(`The coordinator ${trouble}; trying again.`);
  }
}

export async function getText(path) {
  const [reply, text] = await ask(path);
  if (reply.status === 401) signOut();
  if (!reply.ok) throw new Error(text);
  return text;
}

export const get = async (path) => JSON.parse(await getText(path));
export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;
