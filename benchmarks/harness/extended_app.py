"""The service with one middleware that does nothing, so that it takes none of its shortcuts."""

from starlette.types import ASGIApp

from app.main import Tensorside


def unchanged(app: ASGIApp) -> ASGIApp:
    return app


app = Tensorside()
app.add_middleware(unchanged)
