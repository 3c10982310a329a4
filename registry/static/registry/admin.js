// Conveniences only: every form also works without them.

// Of a union's fields, show those of the chosen type.
for (const input of document.querySelectorAll("[data-shown-when]")) {
  const [name, type] = input.dataset.shownWhen.split("=");
  const selector = input.form.elements[name];
  const update = () => (input.closest(".field").hidden = selector.value !== type);
  selector.addEventListener("change", update);
  update();
}

// A search box that adds lines to a text area, so that no page has to hold every tool.
for (const lines of document.querySelectorAll("textarea[data-search]")) {
  const search = Object.assign(document.createElement("input"), { type: "search", placeholder: lines.dataset.prompt });
  const matches = Object.assign(document.createElement("div"), { className: "matches" });
  search.ariaLabel = lines.dataset.prompt;
  lines.after(search, matches);

  const offer = ({ text }) => {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: text });
    button.className = "button";
    button.disabled = lines.value.split(/\s+/).includes(text);
    button.addEventListener("click", () => {
      lines.value = `${lines.value.trim()}\n${text}`.trim();
      lines.scrollTop = lines.scrollHeight;
      lines.dispatchEvent(new Event("input", { bubbles: true }));
      search.focus(); // A disabled button would lose the keyboard's place.
      button.disabled = true;
    });
    return button;
  };

  search.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  search.addEventListener("input", async () => {
    const term = search.value;
    await new Promise((resolve) => setTimeout(resolve, 150));
    if (term !== search.value) return;
    const reply = term.trim() && (await fetch(`${lines.dataset.search}&term=${encodeURIComponent(term)}`));
    const { results } = reply.ok ? await reply.json() : { results: [] };
    if (term === search.value) matches.replaceChildren(...results.map(offer));
  });
}

// Ticks one value in every group of radio buttons that has no choice yet.
for (const button of document.querySelectorAll("button[data-tick]")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    for (const radio of button.form.querySelectorAll(`input[type=radio][value=${button.dataset.tick}]`)) {
      if (!button.form.elements[radio.name].value) radio.checked = true;
    }
  });
}

// A browser shows only the answer to the last click, and a new secret is in the answer to the first.
for (const button of document.querySelectorAll("form.reach button:not([type])")) {
  button.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
}

// A link in a preview or a what-if opens beside the form, since going back would lose what was typed.
document.addEventListener("click", (event) => {
  const link = event.target.closest("form.reach .answer a");
  if (link) link.target = "_blank";
});
