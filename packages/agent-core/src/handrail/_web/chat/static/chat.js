// The server renders everything. This keeps the page fresh, and sends its forms without leaving it.
const $ = (selector, root = document) => root.querySelector(selector);
const POLL_MS = 1500;
const OFFLINE = "The connection is lost. The conversation is safe, and this page keeps trying.";
const SIGNED_OUT = "You are signed out. Reload the page to sign in; what you typed is kept.";

function localTimes(root) {
  const format = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  for (const time of root.querySelectorAll("time")) time.textContent = format.format(new Date(time.dateTime));
}

function parse(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

function tell(element, message) {
  if (element.textContent !== message) element.textContent = message;
  element.hidden = !message;
}

function openThread(main) {
  const [scroller, composer, text, files] = ["#scroller", "#composer", "#text", "[type=file]"].map((s) => $(s));
  const sources = new WeakMap();
  const unsent = `handrail-unsent ${main.dataset.live}`;
  let mark = main.dataset.mark;
  let listening = new AbortController();
  let onRest = [];

  const isWorking = () => $("#open").hasAttribute("data-working");
  const toEnd = () => (scroller.scrollTop = scroller.scrollHeight);
  const places = () => [...$("#open").children].map((card) => card.id + card.getBoundingClientRect().top).join();

  // Keeps what has not changed, with its focus and whatever was typed in it. Returns what is new.
  function update(part, fresh) {
    const old = new Map([...part.children].map((child) => [child.id, child]));
    const wanted = [...fresh.children].map((child) => {
      const before = old.get(child.id);
      if (before && sources.get(before) === child.outerHTML) return before;
      sources.set(child, child.outerHTML);
      for (const { id } of before?.querySelectorAll("details[id][open]") ?? []) {
        $(`#${id}`, child)?.setAttribute("open", "");
      }
      localTimes(child);
      return child;
    });
    const kept = new Set(wanted);
    for (const child of old.values()) if (!kept.has(child)) child.remove();
    let next = part.firstElementChild;
    for (const child of wanted) {
      if (child === next) next = next.nextElementSibling;
      else part.insertBefore(child, next);
    }
    part.toggleAttribute("data-working", fresh.hasAttribute("data-working"));
    return wanted.filter((child) => !old.has(child.id));
  }

  function show(change) {
    const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
    const [before, focused] = [places(), document.activeElement];
    let added = [];
    if ("draft" in change) $("#draft").innerHTML = change.draft;
    if (change.html) {
      const fresh = parse(change.html);
      update($("#log"), $("#log", fresh));
      added = update($("#open"), $("#open", fresh));
      mark = change.mark;
      if (!isWorking()) refreshList();
    }
    if (wasAtEnd) toEnd();
    if (places() !== before) holdButtons();
    if (!focused.isConnected) text.focus({ preventScroll: true });
    if (!text.value && [text, document.body].includes(document.activeElement)) offer(added);
    text.placeholder = $("#open .question") ? "Or write something else" : "Write a message";
  }

  // Starts the style sheet's hold anew. Stop moves with every line of a reply, and has to stay usable.
  function holdButtons() {
    for (const button of document.querySelectorAll("#open .card :is(button, .button)")) {
      button.style.animation = "none";
      button.getBoundingClientRect();
      button.style.animation = "";
    }
  }

  // A question takes the focus. No button ever does, so that a second Enter decides nothing.
  function offer(cards) {
    const question = cards.find((card) => card.matches(".question"));
    if (question) $("input:not([type=hidden], [type=radio], [type=checkbox]), textarea", question)?.focus();
  }

  async function refreshList() {
    if (!$("#beside").checkVisibility() || $("#beside").contains(document.activeElement)) return;
    const reply = await fetch(location.href).catch(() => null);
    const fresh = reply?.ok && $("#beside", parse(await reply.text()));
    if (!fresh) return;
    localTimes(fresh);
    $("#beside").replaceChildren(...fresh.children);
  }

  async function listen(signal) {
    const reply = await fetch(`${main.dataset.live}&seen=${mark}`, { signal, redirect: "manual" });
    if (!reply.ok) return tell($("#connection"), reply.status >= 500 ? OFFLINE : SIGNED_OUT);
    tell($("#connection"), "");
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", read; !(read = await reader.read()).done; ) {
      const lines = (rest + read.value).split("\n");
      rest = lines.pop();
      for (const line of lines) show(JSON.parse(line));
    }
  }

  async function keepFresh() {
    for (;;) {
      const { signal } = (listening = new AbortController());
      await listen(signal).catch(() => signal.aborted || tell($("#connection"), OFFLINE));
      if (signal.aborted) continue;
      for (const resolve of onRest.splice(0)) resolve();
      await new Promise((resolve) => {
        signal.onabort = resolve;
        setTimeout(resolve, document.hidden ? 10 * POLL_MS : POLL_MS);
      });
    }
  }

  async function post(form, body) {
    try {
      const reply = await fetch(form.getAttribute("action"), { method: "POST", body, redirect: "manual" });
      if (reply.ok) return "";
      if (reply.status === 413) return "That is too large to send. Attach less.";
      if ([0, 401].includes(reply.status)) return SIGNED_OUT;
      return (await reply.json()).problem;
    } catch {
      return "That could not be sent. Check your connection, and try again.";
    }
  }

  // The box is free at once. A message that is written during a reply goes when the reply is done.
  async function send() {
    const [body, message] = [new FormData(composer), text.value];
    text.value = "";
    if (isWorking()) {
      tell($("#queued"), `Sent when this answer is done: ${message}`);
      await new Promise((resolve) => onRest.push(resolve));
      tell($("#queued"), "");
    }
    const problem = await post(composer, body);
    if (problem) {
      text.value = [message, text.value].filter(Boolean).join("\n");
    } else {
      $("[name=which]", composer).value = crypto.getRandomValues(new Uint32Array(3)).join("-");
      $("#open").toggleAttribute("data-working", true);
      clearFiles();
    }
    sessionStorage[unsent] = text.value;
    return problem;
  }

  function clearFiles() {
    files.value = "";
    $("#chosen").hidden = true;
  }

  main.addEventListener("submit", async (event) => {
    event.preventDefault();
    const form = event.target;
    if (form.ariaBusy || (form === composer && !text.value.trim() && !files.files.length)) return;
    form.ariaBusy = "true";
    for (const notice of [form, composer]) tell($(".problem", notice), "");
    const problem = await (form === composer ? send() : post(form, new FormData(form, event.submitter)));
    form.ariaBusy = null;
    // Only a question stays to show its own problem. Any other card may be gone in a moment.
    tell($(".problem", form.matches(".question") && form.isConnected ? form : composer), problem);
    toEnd();
    listening.abort();
  });

  text.addEventListener("keydown", (event) => {
    const hasKeys = !matchMedia("(pointer: coarse)").matches;
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeys) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  text.addEventListener("input", () => (sessionStorage[unsent] = text.value));
  files.addEventListener("change", () => {
    $("#chosen .file").textContent = [...files.files].map((file) => file.name).join(", ");
    $("#chosen").hidden = !files.files.length;
  });
  $("#chosen button").addEventListener("click", clearFiles);
  matchMedia("(min-width: 56rem)").addEventListener("change", refreshList);
  document.addEventListener("visibilitychange", () => document.hidden || listening.abort());

  for (const child of main.querySelectorAll("[data-part] > *")) sources.set(child, child.outerHTML);
  text.value ||= sessionStorage[unsent] ?? "";
  if (!new URLSearchParams(location.search).has("all")) toEnd();
  if ($("#open .card")) text.focus({ preventScroll: true });
  offer([...$("#open").children]);
  keepFresh();
}

if ($("[data-live]")) openThread($("[data-live]"));
localTimes(document);
