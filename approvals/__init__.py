"""What needs a person: the queue and the notification outbox."""
