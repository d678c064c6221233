"""Requests that wait for a write. They hold no thread, and no share of the memory budget."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from time import perf_counter
from weakref import WeakValueDictionary

from starlette.responses import Response
from starlette.types import Scope

from app.http import responses
from app.http.exchange import Exchange, exchange_of
from app.schemas.queries import Waiting
from core.errors import Cancelled, InvalidRequest
from core.precondition import TensorRef

# One write may wake thousands. All at once, they would overrun the budget's queue and get `busy`.
_MOST_WOKEN_AT_ONCE = 8
_turns: WeakValueDictionary[tuple[object, str], asyncio.Semaphore] = WeakValueDictionary()


async def respond_after_version(
    scope: Scope, tensor: TensorRef, query: Waiting, respond: Callable[[], Awaitable[Response]]
) -> Response:
    if query.after_version is None:
        raise InvalidRequest("no version is given to wait after", "add {after_version=}")
    exchange = exchange_of(scope)
    monitor = exchange.service.monitors.here()
    async with idle_until_gone(exchange):
        changed = await monitor.wait(
            tensor.name, query.after_version, query.wait_seconds, tensor.precondition.id
        )
    if not changed:
        return responses.Response(b"", (), 304)
    check_access_again(scope)
    async with _turns.setdefault((monitor, tensor.name), asyncio.Semaphore(_MOST_WOKEN_AT_ONCE)):
        return await respond()


def check_access_again(scope: Scope) -> None:
    """The token may have been revoked since the request began."""
    access = exchange_of(scope).service.access
    if access.tokens.required:
        access.check(scope, only_reads=lambda scope: True)


@asynccontextmanager
async def idle_until_gone(exchange: Exchange) -> AsyncIterator[None]:
    """Ends the block with `Cancelled` if the client goes. Its time does not count as latency."""

    async def end_when_gone() -> None:
        await exchange.wait_until_gone()
        block.reschedule(0)

    started = perf_counter()
    try:
        async with asyncio.timeout(None) as block:
            watcher = asyncio.create_task(end_when_gone())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if not block.expired():
            raise
        raise Cancelled("the client has gone") from None
    finally:
        exchange.idle_seconds += perf_counter() - started
