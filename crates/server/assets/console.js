// Countdowns, live updates, shortcuts and confirmations. Every page also works without them.

const REFRESH_MS = 2000;
const HIDDEN_REFRESH_MS = 15000;
const URGENT_MS = 3 * 60 * 1000;

const byId = (id) => document.getElementById(id);
const deadlines = new WeakMap();

function tick() {
  for (const timer of document.querySelectorAll("[data-left]")) {
    // Not performance.now(), which stands still while a phone sleeps.
    if (!deadlines.has(timer)) deadlines.set(timer, Date.now() + Number(timer.dataset.left));
    const left = Math.max(0, deadlines.get(timer) - Date.now());
    const seconds = Math.floor(left / 1000);
    const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
    const two = (number) => String(number).padStart(2, "0");
    timer.textContent = `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(seconds % 60)}`;
    timer.classList.toggle("urgent", left < URGENT_MS);
  }
}

// Whatever the reader has typed, opened or focused stays as it was.
function replace(old, fresh) {
  const focused = old.contains(document.activeElement) && document.activeElement.id;
  const before = [...old.querySelectorAll("input[id], textarea[id], details[id]")];
  const { selectionStart, selectionEnd, selectionDirection } = document.activeElement;
  old.replaceWith(fresh);
  for (const was of before) {
    const now = byId(was.id);
    if (!now) continue;
    if (was.tagName === "DETAILS") now.open = was.open;
    else if (was.type === "radio") now.checked = was.checked;
    else now.value = was.value;
  }
  const successor = focused && byId(focused);
  if (!successor) return;
  successor.focus({ preventScroll: true });
  if (Number.isInteger(selectionStart)) successor.setSelectionRange(selectionStart, selectionEnd, selectionDirection);
}

async function fetchAgain(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(10000) });
  // The session has ended.
  if (response.redirected) return location.assign(response.url);
  if (!response.ok) throw new Error(`status ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const old of document.querySelectorAll("[data-stamp]")) {
    const fresh = page.getElementById(old.id);
    if (fresh && fresh.dataset.stamp !== old.dataset.stamp) replace(old, fresh);
  }
  tick();
}

async function keepFresh() {
  for (;;) {
    await new Promise((wake) => {
      setTimeout(wake, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
      document.onvisibilitychange = wake;
    });
    byId("offline").hidden = await fetchAgain(byId("live").dataset.live).then(
      () => true,
      () => false,
    );
  }
}

function step(by) {
  const rows = [...document.querySelectorAll("a.row")];
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : Math.min(Math.max(at + by, 0), rows.length - 1)]?.focus();
}

function beginRejecting() {
  byId("rejection")?.setAttribute("open", "");
  byId("note")?.focus();
}

// By the key's place, so that they work in any layout. None decides anything by itself.
const SHORTCUTS = {
  KeyJ: () => step(1),
  KeyK: () => step(-1),
  KeyA: () => byId("approve")?.focus(),
  KeyR: beginRejecting,
  KeyI: () => location.assign("/console"),
  Slash: (event) => (event.shiftKey ? byId("shortcuts")?.showModal() : byId("search")?.focus()),
};

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
  const isTyping = event.target.closest("input, textarea, select, dialog[open]");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !SHORTCUTS[event.code]) return;
  event.preventDefault();
  SHORTCUTS[event.code](event);
});

document.addEventListener("click", (event) => {
  byId(event.target.dataset.opens)?.showModal();
  if (!event.target.closest(".menu")) document.querySelector(".menu[open]")?.removeAttribute("open");
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.dataset.sent || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  // A second tap would be answered with "no longer waiting", and hide that the first had worked.
  if (form.method !== "post") return;
  form.dataset.sent = "yes";
  setTimeout(() => delete form.dataset.sent, 3000);
});

document.querySelector("[data-submits-itself]")?.submit();
tick();
setInterval(tick, 500);
if (byId("live")) keepFresh();
