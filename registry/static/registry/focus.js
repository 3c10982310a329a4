// Unfold hides a page until its scripts have run, and a browser gives up on `autofocus` for what is hidden.
addEventListener("load", () => {
  if (document.activeElement === document.body) document.querySelector("[autofocus]")?.focus({ preventScroll: true });
});
