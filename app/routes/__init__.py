"""The routes, one module for each group in the documentation, in its order."""

from app.routes import archives, data, events, inspection, operations, points, tensors

ROUTERS = [
    module.router for module in (tensors, data, points, inspection, archives, events, operations)
]
