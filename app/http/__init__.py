"""The road of a request: connection, gateway, query, body, answer. No route is defined here."""
