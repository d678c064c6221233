"""The shapes of queries, JSON bodies and answers, for checking and for the OpenAPI document."""
