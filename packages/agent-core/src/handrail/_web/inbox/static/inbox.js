// Keeps a page current. Every decision is a plain form, and works without this file.
const POLL_MS = 2000;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");
const served = new Map([...document.querySelectorAll("[data-swap]")].map((part) => [part, part.innerHTML]));
let version = '""';

function fromNow(moment) {
  const seconds = (moment - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= 2 * size) ?? UNITS.at(-1);
  if (Math.abs(seconds) < 60) return seconds > 5 ? "in under a minute" : "just now";
  return relative.format(Math.trunc(seconds / size), unit);
}

function clock(moment) {
  const time = moment.toLocaleTimeString("en-GB");
  if (moment.toDateString() === new Date().toDateString()) return time;
  return `${time}\n${moment.toLocaleDateString("en-GB", { day: "numeric", month: "short" })}`;
}

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const text = time.dataset.style === "clock" ? clock(moment) : fromNow(moment);
    if (time.textContent !== text) Object.assign(time, { textContent: text, title: moment.toLocaleString() });
  }
}

function swapParts(fresh) {
  for (const [part, before] of served) {
    const html = fresh.getElementById(part.id).innerHTML;
    if (html === before) continue;
    const focused = [...part.querySelectorAll("a")].indexOf(document.activeElement);
    served.set(part, html);
    part.innerHTML = html;
    part.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
  }
}

// No card moves, or a click meant for one could approve another. New ones go last, and old ones keep their place.
function mergeCards(fresh) {
  const cards = document.getElementById("cards");
  if (!cards) return;
  for (const card of cards.children) {
    const gone = !fresh.getElementById(card.id);
    card.classList.toggle("gone", gone);
    card.querySelector(".decide").inert = gone;
  }
  cards.append(...[...fresh.getElementById("cards").children].filter((card) => !document.getElementById(card.id)));
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "If-None-Match": version }, redirect: "manual", signal: AbortSignal.timeout(30000) });
  if (response.status === 304) return "";
  if ([0, 401, 403].includes(response.status)) return "You are signed out. Reload the page to sign in.";
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  swapParts(fresh);
  mergeCards(fresh);
  document.title = fresh.title;
  document.getElementById("main").toggleAttribute("data-live", !!fresh.querySelector("[data-live]"));
  version = response.headers.get("ETag") ?? version;
  return "";
}

async function tick() {
  if (document.querySelector("[data-live]")) {
    const problem = await refresh().catch(() => "The inbox cannot be reached, so this page may be out of date.");
    const offline = document.getElementById("offline");
    if (offline.textContent !== problem) Object.assign(offline, { textContent: problem, hidden: !problem });
  }
  showTimes();
  setTimeout(tick, POLL_MS);
}

// The second half of a double click could land on the next action's button, once the page has been replaced.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

showTimes();
setTimeout(tick, POLL_MS);
