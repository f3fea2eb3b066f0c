// The token lasts as long as the tab, and is sent only by these calls.

const KEY = "traind-token";

export const hasToken = () => sessionStorage.getItem(KEY) !== null;
export const signIn = (token) => sessionStorage.setItem(KEY, token);
export const signOut = () => sessionStorage.removeItem(KEY);

export async function getText(path) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` };
  const reply = await fetch(`api/${path}`, { headers, signal: AbortSignal.timeout(30_000) }).catch(
    () => {
      throw new Error("The coordinator is out of reach; trying again.");
    },
  );
  const text = await reply.text();
  if (reply.status === 401) signOut();
  if (!reply.ok) throw new Error(text);
  return text;
}

export const get = async (path) => JSON.parse(await getText(path));
export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;
