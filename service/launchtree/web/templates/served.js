// Fetches the page again and changes only what differs, which keeps the scroll position, the focus and what is open.
// The server has formatted every figure, so no time passes through a JavaScript number.
"use strict";
const EVERY_MS = 3000;
const PATIENCE_MS = 10000;
const banner = document.getElementById("unreachable");

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const named = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    while (child.id && named.has(child.id) && next && !next.id) {
      next = next.nextSibling;
      (next ? next.previousSibling : old.lastChild).remove();
    }
    const twin = child.id ? named.get(child.id) : next && !next.id && next.nodeName === child.nodeName && next;
    if (twin) patch(twin, child);
    if (twin && twin === next) next = next.nextSibling;
    else old.insertBefore(twin || child, next);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

const since = () => `This is how things stood at ${document.querySelector("header time").textContent}.`;

// Loading the page again brings up the browser's login box.
function askForToken() {
  const link = Object.assign(document.createElement("a"), { href: location.href, textContent: "Enter the token" });
  link.onclick = () => (location.reload(), false);
  banner.replaceChildren(`The service asks for its token. ${since()} `, link, " as the password.");
  banner.hidden = false;
  document.title = "(token needed) launchtree";
}

async function refresh() {
  try {
    const address = location.origin + location.pathname + location.search;
    const headers = { "X-Requested-With": "fetch" };
    const reply = await fetch(address, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    if (reply.status === 401) return askForToken();
    if (!reply.ok) throw new Error(reply.statusText);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    for (const details of document.querySelectorAll("details")) {
      fresh.getElementById(details.id)?.toggleAttribute("open", details.open);
    }
    patch(document.querySelector("main"), fresh.querySelector("main"));
    document.title = fresh.title;
    banner.hidden = true;
  } catch {
    banner.textContent = `The service cannot be reached. ${since()} Still trying.`;
    banner.hidden = false;
    document.title = "(unreachable) launchtree";
  }
  setTimeout(refresh, EVERY_MS);
}

setTimeout(refresh, EVERY_MS);
