"""What staff can learn about access: who holds what, what is used, and reviews of both."""
