// The proxy's routes. The key stays in this tab, and is never a cookie, so no other page can use it.

import { queryOf } from "./dom.js";

const KEY = "toolweir-key";
const TIMEOUT_MILLISECONDS = 60_000;

export class ApiError extends Error {
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }

  get needsKey() {
    return this.status === 401 || this.code === "not_admin";
  }
}

export const hasKey = () => Boolean(sessionStorage.getItem(KEY));
export const setKey = (key) => sessionStorage.setItem(KEY, key);

export async function request(path, query = {}, headers = {}) {
  const authorization = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  const url = `/${path.map(encodeURIComponent).join("/")}${queryOf(query)}`;
  const response = await fetch(url, {
    headers: { ...authorization, ...headers },
    signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS),
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error?.code, error?.message ?? `Toolweir answered ${response.status}.`);
}

export const get = async (path, query) => (await request(path, query)).json();
export const admin = (name, query) => get(["admin", name], query);
