// What is wrong with the page in this theme, at the window's present width. axe-core must be loaded.
window.probe = async (theme) => {
  const root = document.documentElement;
  Alpine.$data(root).switchTheme(theme);
  for (const folded of document.querySelectorAll("details")) folded.open = true;
  await Alpine.nextTick();
  await document.fonts.ready;
  await new Promise(requestAnimationFrame);
  for (const animation of document.getAnimations()) {
    if (animation instanceof CSSTransition) animation.finish();
  }
  if (!root.classList.contains(theme)) throw new Error(`The page did not turn ${theme}.`);

  // The dark theme changes colours alone, so the light one stands for both in all else.
  if (theme === "dark") return violations({ runOnly: ["color-contrast", "link-in-text-block"] });
  return [...(await violations({})), ...sideways(), ...brokenWords()];
};

async function violations(options) {
  const results = await axe.run({ ...options, resultTypes: ["violations"], preload: false });
  return results.violations
    .filter((rule) => ["serious", "critical"].includes(rule.impact))
    .flatMap((rule) => rule.nodes.map((node) => `${rule.id}: ${node.html.replace(/\s+/g, " ").slice(0, 200)} ${node.any[0]?.message ?? ""}`));
}

// On a phone a table may scroll inside its own box. Nothing else may, and on a desktop nothing at all.
function* sideways() {
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) yield `the page scrolls sideways, by ${root.scrollWidth - root.clientWidth} px`;
  for (const box of document.querySelectorAll("body *:not(input, textarea, select)")) {
    const scrolls = ["auto", "scroll"].includes(getComputedStyle(box).overflowX) && box.scrollWidth > box.clientWidth + 1;
    const isTableOnPhone = innerWidth < 768 && box.querySelector(":scope > table");
    if (scrolls && !isTableOnPhone) yield `scrolls sideways: ${box.cloneNode().outerHTML.slice(0, 200)}`;
  }
}

// Names, numbers and IBANs stay whole. Only a run that no phone's line holds, such as a digest, may break anywhere.
function* brokenWords() {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const range = new Range();
  while (texts.nextNode()) {
    const text = texts.currentNode;
    const breakable = text.data.replace(/[!-~]{37,}/g, (run) => " ".repeat(run.length));
    for (const { 0: word, index } of breakable.matchAll(/\w+(\.\w+)*/g)) {
      range.setStart(text, index);
      range.setEnd(text, index + word.length);
      const lines = new Set([...range.getClientRects()].map((box) => box.top));
      if (lines.size > 1) yield `a word breaks: ${word} in ${text.parentElement.cloneNode().outerHTML}`;
    }
  }
}
