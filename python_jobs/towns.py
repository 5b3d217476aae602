"""A source: it lists the states, and then asks for the towns of each one that it has not loaded yet."""

import requests


def extract(run):
    def get(path):
        reply = requests.get(run.params["api"] + path, timeout=60)
        reply.raise_for_status()
        return reply.json()

    loaded = run.state.setdefault("loaded", [])
    for state in get("/estados"):
        if state["sigla"] in loaded:
            continue
        for town in get(f"/estados/{state['sigla']}/municipios"):
            yield {"id": town["id"], "name": town["nome"], "state": state["sigla"], "region": state["regiao"]["nome"]}
        loaded.append(state["sigla"])
        run.checkpoint()  # If a later request fails, the next run goes on from here.
