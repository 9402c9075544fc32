// Keeps a page current, and a person's place on it. Every decision is a plain form, and works without this file.
const POLL_MS = 2000;
const ARRIVE_MS = 1200;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");
const main = document.getElementById("main");
const served = new WeakMap();
const places = new WeakMap();
let version = '""';

function fromNow(moment) {
  const seconds = (moment - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= 2 * size) ?? UNITS.at(-1);
  if (Math.abs(seconds) < 60) return seconds > 5 ? "in under a minute" : "just now";
  return relative.format(Math.trunc(seconds / size), unit);
}

function showTimes() {
  for (const time of document.querySelectorAll("time[data-relative]")) {
    const text = fromNow(new Date(time.dateTime));
    if (time.textContent !== text) time.textContent = text;
  }
}

// A button that has moved takes no tap for a moment, like one that has just appeared.
function holdMovedButtons() {
  for (const button of document.querySelectorAll(".commit")) {
    const place = Math.round(button.getBoundingClientRect().top + scrollY);
    if (places.has(button) && Math.abs(places.get(button) - place) > 2) {
      button.animate({ pointerEvents: ["none", "none"], opacity: [0.55, 0.55] }, ARRIVE_MS);
    }
    places.set(button, place);
  }
}

function noteParts(root) {
  for (const part of root.querySelectorAll("[data-swap]")) served.set(part, part.innerHTML);
}

function swapParts(fresh) {
  for (const part of document.querySelectorAll("[data-swap]")) {
    const html = fresh.getElementById(part.id)?.innerHTML;
    if (html === undefined || html === served.get(part)) continue;
    const stops = () => [...part.querySelectorAll("a, button, summary")];
    const focused = document.activeElement.textContent;
    const hadFocus = part.contains(document.activeElement);
    served.set(part, html);
    part.innerHTML = html;
    if (hadFocus) stops().find((stop) => stop.textContent === focused)?.focus({ preventScroll: true });
  }
}

// No card moves. One that was decided elsewhere says so where its buttons were, and new ones go last.
function mergeCards(fresh) {
  for (const card of document.querySelectorAll("[data-waits]")) {
    const ending = fresh.getElementById(`over-${card.dataset.waits}`);
    if (!ending) continue;
    card.classList.add("gone");
    card.removeAttribute("data-waits");
    card.querySelector(".over").textContent = ending.textContent;
    for (const box of card.querySelectorAll(".pick input")) box.checked = false;
  }
  for (const card of fresh.querySelectorAll("#cards > [data-waits]")) {
    if (document.getElementById(card.id)) continue;
    document.getElementById("cards").append(card);
    noteParts(card);
  }
}

async function refresh() {
  const address = new URL(main.dataset.live, location.href);
  const shown = [...document.querySelectorAll("#cards > [data-waits]")].map((card) => card.dataset.waits);
  if (shown.length) address.searchParams.set("shown", shown.slice(0, 100).join());
  const response = await fetch(address, { headers: { "If-None-Match": version }, redirect: "manual", signal: AbortSignal.timeout(30000) });
  if (response.status === 304) return "";
  if ([0, 401, 403].includes(response.status)) return "You are signed out. Sign in again, in this tab or another.";
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  swapParts(fresh);
  mergeCards(fresh);
  document.title = fresh.title;
  if (!fresh.querySelector("[data-live]")) delete main.dataset.live;
  version = response.headers.get("ETag") ?? version;
  return "";
}

async function tick() {
  if (main.dataset.live && !document.hidden) {
    const problem = await refresh().catch(() => "The inbox cannot be reached, so this page may be out of date.");
    const offline = document.getElementById("offline");
    if (offline.textContent !== problem) Object.assign(offline, { textContent: problem, hidden: !problem });
  }
  showTimes();
  holdMovedButtons();
  setTimeout(tick, POLL_MS);
}

// After a decision, its notice takes the card's place on the screen, at the card's size.
function notePlace(event) {
  const card = event.target.closest("#cards > .card");
  if (!card) return;
  const { top, height } = card.getBoundingClientRect();
  sessionStorage.setItem("place", JSON.stringify({ id: card.id, top, height }));
}

function returnToPlace() {
  const place = JSON.parse(sessionStorage.getItem("place"));
  sessionStorage.removeItem("place");
  const card = place && document.querySelector(`#cards > #${place.id}`);
  if (!card) return;
  if (card.classList.contains("done")) card.style.minHeight = `${place.height}px`;
  const scroll = () => scrollBy(0, card.getBoundingClientRect().top - place.top);
  scroll();
  addEventListener("load", () => requestAnimationFrame(scroll)); // The browser goes to the #fragment as late as this.
}

// j and k go from card to card.
function step(event) {
  const by = { j: 1, k: -1 }[event.key];
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (!by || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const cards = [...document.querySelectorAll("#cards > .card")];
  cards[cards.indexOf(event.target.closest(".card")) + by]?.focus();
}

// However slow it is, the second half of a double click decides nothing.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".commit")) event.preventDefault();
});
document.addEventListener("submit", notePlace);
document.addEventListener("keydown", step);
new ResizeObserver(holdMovedButtons).observe(main);

noteParts(document);
showTimes();
returnToPlace();
setTimeout(tick, POLL_MS);
