"""examples/neighbour.cpp's commands, through attach(). Arguments: URL NAME SECONDS."""

import sys

from tensorside_client import Client, TensorsideError


def answer(shared, command, *values):
    if command == "read":
        with shared.reading() as array:
            return f"version {shared.version} min {array.min()} max {array.max()}"
    if command == "wait":
        try:
            return f"version {shared.wait(int(values[0]) + 1, float(sys.argv[3]))}"
        except TimeoutError:
            return "error timeout"
    if command not in ("fill", "poke"):
        return "error invalid_request"
    with shared.writing(whole=command == "fill") as array:
        array[... if command == "fill" else (0,) * array.ndim] = float(values[0])
        return f"version {shared.version + 1}"


if __name__ == "__main__":
    url, name, seconds = sys.argv[1:]
    with Client(url)[name].attach(float(seconds)) as shared:
        for line in sys.stdin:
            try:
                print(answer(shared, *line.split()), flush=True)
            except TensorsideError as error:
                print("error", error.code, flush=True)
