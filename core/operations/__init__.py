"""What a user can ask of a `Store`, as plain functions. Locks and checks live here."""
