"""A source with several streams, which needs only the standard library.

`log` is a file of JSON lines, each a stream's name and a record. A state is a position in that log. `state` says what
kind is sent: STREAM, GLOBAL, as a database's change log gives, or LEGACY. `fail` names a stream that breaks off.
"""

import json
import sys
from pathlib import Path

NAMES = ("users", "orders", "Order Items", "rejects")


def say(**message):
    print(json.dumps(message), flush=True)


def status(name, value):
    say(type="TRACE", trace={"type": "STREAM_STATUS", "stream_status": {**descriptor(name), "status": value}})


def descriptor(name):
    return {"stream_descriptor": {"name": name}}


def record(name, data):
    text = data if isinstance(data, str) else json.dumps(data)
    print(f'{{"type": "RECORD", "record": {{"stream": "{name}", "emitted_at": 1, "data": {text}}}}}')


def main(action, *options):
    files = {key: json.loads(Path(path).read_text()) for key, path in zip(options[::2], options[1::2], strict=True)}
    config = files["--config"]
    if action == "check":
        say(type="CONNECTION_STATUS", connectionStatus={"status": "SUCCEEDED"})
    elif action == "discover":
        schema = {"type": "object", "properties": {"id": {"type": "integer"}}}
        whole = {"json_schema": schema, "supported_sync_modes": ["full_refresh"]}
        keyed = {"source_defined_cursor": True, "source_defined_primary_key": [["id"]]}
        keyed["supported_sync_modes"] = ["full_refresh", "incremental"]
        streams = [{"name": name, **whole, **({} if name == "rejects" else keyed)} for name in NAMES]
        say(type="CATALOG", catalog={"streams": streams})
    else:
        with Path(config["log"]).with_name("reads.jsonl").open("a") as reads:
            print(json.dumps(files.get("--state")), file=reads)
        log = list(map(json.loads, Path(config["log"]).read_text().splitlines()))
        modes = {one["stream"]["name"]: one["sync_mode"] for one in files["--catalog"]["streams"]}
        read = per_stream if config.get("state", "STREAM") == "STREAM" else shared
        read(config, log, modes, files.get("--state"))


def per_stream(config, log, modes, states):
    saved = {one["stream"]["stream_descriptor"]["name"]: one["stream"]["stream_state"]["at"] for one in states or []}
    for name in modes:
        status(name, "STARTED")
        for at, (stream, data) in enumerate(log, 1):
            if stream == name and at > saved.get(name, 0):
                record(name, data)
                if name == config.get("fail"):
                    break
                say(type="STATE", state={"type": "STREAM", "stream": {**descriptor(name), "stream_state": {"at": at}}})
        status(name, "INCOMPLETE" if name == config.get("fail") else "COMPLETE")
    if config.get("fail"):
        say(type="TRACE", trace={"type": "ERROR", "error": {**descriptor(config["fail"]), "message": "Forbidden"}})
        sys.exit(1)


def shared(config, log, modes, state):
    """A stream that a global state does not list is first read whole, up to the shared position."""
    start, known = 0, set(modes)
    if isinstance(state, list):
        start = state[0]["global"]["shared_state"]["at"]
        known = {one["stream_descriptor"]["name"] for one in state[0]["global"]["stream_states"]}
    elif state:
        start = state["at"]
    for stream, data in log[:start]:
        if stream in modes and (stream not in known or modes[stream] == "full_refresh"):
            record(stream, data)
    for at in range(start, len(log) + 1):
        if at > start and log[at - 1][0] in modes:
            record(*log[at - 1])
        listed = [{**descriptor(name), "stream_state": {}} for name in modes]
        both = {"type": "GLOBAL", "global": {"shared_state": {"at": at}, "stream_states": listed}}
        say(type="STATE", state=both if config["state"] == "GLOBAL" else {"data": {"at": at}})


if __name__ == "__main__":
    main(*sys.argv[1:])
