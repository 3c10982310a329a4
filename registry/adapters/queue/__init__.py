"""Publishing to RabbitMQ and Redis, through kombu."""
