"""Each person's own page, /me/. It needs a login and no staff rights, and shows only what is theirs."""
