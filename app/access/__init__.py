"""Who may call: the bearer of a token or, if there is none, the service's own user."""
