// Keeps a list current, and ticks a page of it. Every page also works without this.
const queue = document.getElementById("queue");
document.documentElement.classList.add("scripts");

queue.addEventListener("change", ({ target }) => {
  if (target.matches("[data-tick-page]")) {
    queue.querySelectorAll("input[name=ticked]").forEach((box) => (box.checked = target.checked));
  }
});

// Rows must not move while someone is choosing among them.
const inUse = () => queue.querySelector(":checked, :focus-visible");
const count = 'a[href="' + location.pathname + '"] .font-semibold';

setInterval(async () => {
  if (document.hidden || inUse()) return;
  const reply = await fetch(location.href).catch(() => null);
  if (!reply?.ok) return;
  if (reply.redirected) return location.reload(); // The login has ended.
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (inUse()) return;
  queue.replaceChildren(...fresh.getElementById("queue").childNodes);
  document.querySelector(count)?.replaceChildren(fresh.querySelector(count)?.textContent ?? "0");
}, 10000);
