// allauth reports a passkey that was cancelled or not found to the console alone.
document.addEventListener("allauth.error", (event) => {
  event.preventDefault();
  document.getElementById("passkey-error").hidden = false;
});

// Enter in the name field would send the form before the browser has made the passkey.
document.getElementById("passkey-form")?.addEventListener("submit", (event) => {
  event.preventDefault();
  document.getElementById("passkey").click();
});
