"""What staff can learn about access: why a call is decided as it is, who holds what, and what is used."""
