"""The routes, one module for each group in the documentation, in its order."""

from app.routes import (
    archives,
    data,
    events,
    features,
    inspection,
    operations,
    points,
    runs,
    tensors,
)

ROUTERS = [
    module.router
    for module in (tensors, data, points, inspection, features, archives, runs, events, operations)
]
