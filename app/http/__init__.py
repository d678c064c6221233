"""From ASGI to a route and back: middleware, routing, queries, bodies, responses and errors."""
