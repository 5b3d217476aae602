"""A source that speaks the Airbyte protocol and does what its config says. It needs only the standard library.

`rows` is a file of JSON lines, each of which is a record's data; state is the number of lines read, sent after each.
`before` and `after` are lines to print around them. In `before`, CONFIG stands for the config.
"""

import json
import os
import sys
import time
from pathlib import Path


def say(**message):
    print(json.dumps(message), flush=True)


def main(action, *options):
    files = dict(zip(options[::2], options[1::2], strict=True))
    config = json.loads(Path(files["--config"]).read_text())
    if action == "check":
        status = "FAILED" if config.get("refuse") else "SUCCEEDED"
        say(type="CONNECTION_STATUS", connectionStatus={"status": status, "message": config.get("refuse", "")})
    elif action == "discover":
        stream = {
            "name": "things",
            "json_schema": {"type": "object", "properties": config.get("properties", {})},
            "supported_sync_modes": config.get("modes", ["full_refresh", "incremental"]),
            "source_defined_cursor": True,
        }
        say(
            type="CATALOG", catalog={"streams": [stream | {"namespace": name} for name in config.get("spaces", [None])]}
        )
    else:
        read(config, json.loads(Path(files["--state"]).read_text()) if "--state" in files else None)


def read(config, state):
    if witness := config.get("witness"):
        seen = {"config": config, "state": state, "argv": sys.argv, "env": dict(os.environ), "pid": os.getpid()}
        Path(f"{witness}.new").write_text(json.dumps(seen))
        os.replace(f"{witness}.new", witness)
    for line in config.get("before", []):
        print(line.replace("CONFIG", json.dumps(json.dumps(config | {"before": None}))[1:-1]), flush=True)
    start = state[0]["stream"]["stream_state"]["read"] if isinstance(state, list) and "stream" in state[0] else 0
    lines = Path(config["rows"]).read_text().splitlines() if "rows" in config else []
    stop = Path(config.get("stop", "/nonexistent"))
    for number, line in enumerate(lines[start:], start + 1):
        print(f'{{"type": "RECORD", "record": {{"stream": "things", "emitted_at": 1, "data": {line}}}}}')
        if stop.exists() and number == int(stop.read_text()):
            sys.exit("the source went away")
        if number % config.get("every", 1) == 0 or number == len(lines):
            stream = {"stream_descriptor": {"name": "things"}, "stream_state": {"read": number}}
            say(type="STATE", state={"type": "STREAM", "stream": stream})
    for line in config.get("after", []):
        print(line, flush=True)
    time.sleep(config.get("sleep", 0))
    sys.exit(config.get("exit", 0))


if __name__ == "__main__":
    main(*sys.argv[1:])
