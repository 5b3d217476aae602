"""A few short rounds on the shared cluster. `python -m benchmarks.faults` plays a hundred, with every fault."""

from dataclasses import replace

import pytest

from tests.faults.rounds import Rounds, planned

pytestmark = [pytest.mark.docker, pytest.mark.long]


def test_runs_that_lose_minio_postgres_or_the_network_end_with_a_clean_runs_tables(cluster, tmp_path):
    ended = []
    rounds = Rounds(cluster, tmp_path, ended.append)
    for number in range(3):
        rounds.play(replace(planned(1, number, ("minio", "postgres", "network")), moment="bronze", seconds=3))
    rounds.finish()
    assert [round_.in_flight for round_ in ended] == [True] * 3
