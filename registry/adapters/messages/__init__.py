"""Messages to people: email, chat and SMS."""
