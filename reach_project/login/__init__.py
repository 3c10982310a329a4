"""Staff login, on django-allauth: passwords with a second factor, passkeys, and the company's identity provider."""
