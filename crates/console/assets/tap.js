// Puts the tap's rows on the page. The tap is closed while it is paused or the tab is hidden.

const MAX_ROWS = 200;
const RETRY_MS = 3000;

const [state, count, rows, pause, clear] = ["state", "count", "rows", "pause", "clear"].map((part) =>
  document.getElementById(`tap-${part}`),
);
const total = { shown: 0, skipped: 0 };
let isPaused = false;
let reading;

function say(tone, text) {
  state.className = `toned ${tone}`;
  state.textContent = text;
}

function add(batch) {
  total.shown += batch.shown;
  total.skipped += batch.skipped;
  const skipped = total.skipped ? `, and ${total.skipped.toLocaleString("en")} skipped to keep up` : "";
  count.textContent = `${total.shown.toLocaleString("en")} shown${skipped}`;
  // The router has escaped these rows, as it does every page.
  rows.insertAdjacentHTML("afterbegin", batch.rows);
  for (const time of rows.querySelectorAll("time:empty")) time.textContent = new Date().toLocaleTimeString("en-GB");
  while (rows.children.length > MAX_ROWS) rows.lastElementChild.remove();
}

// Returns why the tap cannot go on, or nothing if it is worth another try.
async function read(signal) {
  const source = document.getElementById("tap").dataset.source;
  const response = await fetch(source, { headers: { "x-refresh": "1" }, redirect: "manual", signal });
  if (response.type === "opaqueredirect") return "Your session has ended. Reload the page to log in again.";
  if (response.headers.get("content-type") !== "application/x-ndjson") {
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return page.getElementById("failure")?.textContent;
  }
  say("good", "Listening");
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done && !signal.aborted; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) add(JSON.parse(line));
  }
}

async function restart() {
  reading?.abort();
  pause.textContent = isPaused ? "Resume" : "Pause";
  if (isPaused || document.hidden) return say("plain", "Paused");
  const { signal } = (reading = new AbortController());
  const refusal = await read(signal).catch(() => undefined);
  if (signal.aborted) return;
  say("bad", refusal ?? "The tap was cut off. Trying again…");
  if (!refusal) setTimeout(() => signal.aborted || restart(), RETRY_MS);
}

function setPaused(wanted) {
  if (isPaused === wanted) return;
  isPaused = wanted;
  restart();
}

pause.addEventListener("click", () => setPaused(!isPaused));
clear.addEventListener("click", () => rows.replaceChildren());
// A row that is being read or selected must not move away.
for (const kind of ["pointerdown", "focusin"]) rows.addEventListener(kind, () => setPaused(true));
document.addEventListener("visibilitychange", restart);
restart();
