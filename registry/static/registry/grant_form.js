// Keeps the grant form's pickers and preview current. Without it, the button "Update the preview" does the same.
{
  const form = document.getElementById("preview").closest("form");
  const button = form.querySelector("button[value=preview]");
  const entered = () => new URLSearchParams(new FormData(form));
  let timer;

  // Only what has changed is replaced, so that the keyboard keeps its place.
  const update = (page) => {
    const focused = document.activeElement.id;
    for (const part of page.querySelectorAll("[data-live]")) {
      const shown = document.getElementById(part.id);
      if (shown.dataset.live !== part.dataset.live) {
        for (const errors of part.querySelectorAll(".errorlist")) errors.remove();
        shown.replaceWith(part);
      } else {
        shown.append(...[...part.querySelectorAll("[data-live-row]")].filter((row) => !document.getElementById(row.id)));
      }
    }
    if (focused && document.activeElement.id !== focused) document.getElementById(focused)?.focus();
    const [shown, fresh] = [document, page].map((each) => each.getElementById("preview"));
    if (shown.innerHTML !== fresh.innerHTML) shown.replaceChildren(...fresh.childNodes);
  };

  const refresh = async () => {
    const asked = entered().toString();
    const reply = await fetch(location.href, { method: "POST", body: new URLSearchParams(`${asked}&what_if=preview`) }).catch(() => null);
    const page = new DOMParser().parseFromString(reply ? await reply.text() : "", "text/html");
    if (asked !== entered().toString()) return; // A later request is on its way.
    const answered = Boolean(page.getElementById("preview"));
    // If the login has ended or the gateway is away, an old sentence must not pass for the new rules.
    button.hidden = answered;
    if (answered) update(page);
    else document.getElementById("preview").replaceChildren();
  };

  button.hidden = true;
  form.addEventListener("input", (event) => {
    if (!event.target.name) return;
    document.getElementById("answer")?.remove(); // It was about other rules.
    clearTimeout(timer);
    timer = setTimeout(refresh, 300);
  });
}
