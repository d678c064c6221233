"""The shapes of queries, JSON bodies and responses, for checking and for the OpenAPI document."""
