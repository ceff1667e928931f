// What plain links and forms cannot do: fresh numbers, search while typing, the theme and the keys.

const REFRESH_MS = 2000;
const PATIENCE_MS = 10000;
const TYPING_PAUSE_MS = 200;

const all = (selector) => [...document.querySelectorAll(selector)];

// A row stays the same element while it moves, so that focus and the pointer stay with the same thing.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const rowLink = node.matches("tr") ? node.querySelector("td a")?.getAttribute("href") : null;
  return `${node.nodeName} ${node.getAttribute("id") ?? node.dataset.key ?? rowLink ?? ""}`;
}

// Makes `shown` like `fresh`, and touches only what differs.
function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.matches("input, textarea, select") || shown.isEqualNode(fresh)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const spare = new Map();
  for (const child of shown.childNodes) {
    const key = keyOf(child);
    spare.get(key)?.push(child) ?? spare.set(key, [child]);
  }
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift() ?? child, child]);
  for (const child of [...spare.values()].flat()) child.remove();
  pairs.forEach(([kept, child], index) => {
    if (kept !== child) patch(kept, child);
    if (shown.childNodes[index] !== kept) shown.insertBefore(kept, shown.childNodes[index] ?? null);
  });
}

function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(part);
  return isSelected || part.querySelector(":popover-open") !== null;
}

function warn(text, link) {
  const banner = document.getElementById("stale");
  banner.hidden = !text;
  document.body.classList.toggle("stale", Boolean(text));
  if (banner.firstChild?.nodeValue !== text) banner.replaceChildren(text, link ?? "");
}

function show(page, isAsked) {
  const focused = document.activeElement;
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && (isAsked || !isInUse(part))) patch(part, fresh);
  }
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

let timer;
let latest = 0;

async function refresh(isAsked = false) {
  clearTimeout(timer);
  if (document.hidden || !document.querySelector("[data-live]")) return;
  const turn = ++latest;
  const began = performance.now();
  const answer = await fetch(location.href, {
    headers: { "x-refresh": "1" },
    redirect: "manual",
    signal: AbortSignal.timeout(PATIENCE_MS),
  })
    .then(async (response) => ({ type: response.type, ok: response.ok, text: await response.text() }))
    .catch(() => null);
  if (turn !== latest) return;
  if (answer?.type === "opaqueredirect") {
    const href = `/login?next=${encodeURIComponent(location.pathname + location.search)}`;
    return warn("Your session has ended. ", Object.assign(document.createElement("a"), { href, text: "Log in again" }));
  }
  const page = answer && new DOMParser().parseFromString(answer.text, "text/html");
  const refusal = page?.getElementById("failure")?.textContent;
  if (refusal) warn(`${refusal} This page shows what was last known.`);
  else if (!answer?.ok) warn("The router cannot be reached. This page shows what was last known, and keeps trying.");
  else {
    warn("");
    show(page, isAsked);
  }
  // A router that is slow to answer is asked less often.
  timer = setTimeout(refresh, Math.min(Math.max(REFRESH_MS, 5 * (performance.now() - began)), PATIENCE_MS));
}

function go(address) {
  history.replaceState(null, "", address);
  refresh(true);
}

timer = setTimeout(refresh, REFRESH_MS);
document.addEventListener("visibilitychange", () => refresh());

for (const form of all("form[data-instant]")) {
  let pause;
  form.addEventListener("input", () => {
    clearTimeout(pause);
    const filled = [...new FormData(form)].filter(([, value]) => value !== "");
    pause = setTimeout(() => go(`${form.getAttribute("action")}?${new URLSearchParams(filled)}`), TYPING_PAUSE_MS);
  });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (link.matches("[data-in-place]")) {
    event.preventDefault();
    go(link.href);
  } else if (link.matches("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  }
});

document.getElementById("theme")?.addEventListener("click", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  // Choosing the system's theme goes back to following it.
  if (theme === system) {
    delete root.dataset.theme;
    localStorage.removeItem("theme");
  } else {
    root.dataset.theme = theme;
    localStorage.theme = theme;
  }
});

let previousKey;
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const search = document.querySelector("[data-search]");
  if (previousKey === "g") all("[data-go]").find((link) => link.dataset.go === event.key)?.click();
  if (event.key === "?") document.getElementById("keys")?.togglePopover();
  if (event.key === "/" && search) {
    event.preventDefault();
    search.focus();
    search.select();
  }
  previousKey = event.key;
});
