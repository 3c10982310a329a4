"""The kinds of value that masking hides. Each is shown as its word in brackets."""

SECRET = "secret"
EMAIL = "email"
PHONE = "phone"
CARD = "card"
ACCOUNT = "account"
NATIONAL_ID = "national_id"
AMOUNT = "amount"
NAME = "name"
ADDRESS = "address"
BIRTH_DATE = "birth_date"
MASKED = "masked"  # By a tool's own rule.
CONTENT = "content"  # A file. It has no look, so only a schema can say so.

KINDS = (SECRET, EMAIL, PHONE, CARD, ACCOUNT, NATIONAL_ID, AMOUNT, NAME, ADDRESS, BIRTH_DATE, MASKED)

Span = tuple[int, int, str]  # Its start, end and kind.
