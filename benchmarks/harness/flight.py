"""Arrow Flight as a store of arrays by name: its client, and, run with a port, its server."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import flight


class Flight:
    """An array travels as one column, which Arrow neither copies nor converts."""

    def __init__(self, port: int) -> None:
        self._client = flight.connect(f"grpc://127.0.0.1:{port}")

    def put(self, name: str, array: np.ndarray) -> None:
        batch = pa.record_batch([pa.array(array.reshape(-1))], ["values"])
        writer, _ = self._client.do_put(flight.FlightDescriptor.for_path(name), batch.schema)
        writer.write_batch(batch)
        writer.close()  # it waits for the server

    def get(self, name: str) -> Any:
        table = self._client.do_get(flight.Ticket(name)).read_all()
        return table.column(0).chunk(0).to_numpy()

    def close(self) -> None:
        self._client.close()


class _Store(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, port: int) -> None:
        self._tables: dict[bytes, Any] = {}
        super().__init__(f"grpc://127.0.0.1:{port}")

    def do_put(self, _context: Any, descriptor: Any, reader: Any, _writer: Any) -> None:
        self._tables[descriptor.path[0]] = reader.read_all()

    def do_get(self, _context: Any, ticket: Any) -> Any:
        return flight.RecordBatchStream(self._tables[ticket.ticket])


if __name__ == "__main__":
    _Store(int(sys.argv[1])).serve()
