"""Fault rounds on a test cluster of their own: python -m benchmarks.faults [--rounds 100] [--seed 1] [--first 0]

It needs root and Docker, as the cluster's tests do. It stops at the first run that hangs or gives other tables.
"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from pilake.cluster.settings import update_dotenv
from tests.faults.disks import small_disk
from tests.faults.injection import FAULTS
from tests.faults.rounds import Rounds, planned
from tests.support.cluster import Cluster

# Shorter waits than a real cluster's, so that a round takes seconds. And a commit for each file, to cut between.
SETTINGS = {
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "30",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "3",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": "5",
    "PILAKE_LOST_AFTER": "25",
    "PILAKE_LOCK_SECONDS": "8",
    "PILAKE_STACK_IDLE": "30s",
    "PILAKE_COMMIT_ROWS": "1",
    "PILAKE_DISK_RESERVE": "32m",
}
UPKEEP = "pilake_upkeep"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--first", type=int, default=0, help="the number of the first round, to go on or to repeat one")
    parser.add_argument("--upkeep-every", type=int, default=10, metavar="ROUNDS")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so that the disk is unmounted
    ended = []

    def show(round_):
        ended.append(round_)
        print(time.strftime("%H:%M:%S"), round_, flush=True)

    with tempfile.TemporaryDirectory(prefix="pilake-faults-") as name:
        folder = Path(name)
        # The disk comes first, because an engine sees only what was mounted before it started.
        with small_disk(folder / "disk", 1024) as disk, Cluster() as cluster:
            update_dotenv(cluster.root, SETTINGS)
            for stack in ("analytics", "dremio"):  # without them a run has no publishing task, and is shorter
                shutil.rmtree(cluster.root / "stacks" / stack)
            cluster.start("--data", disk / "data")
            cluster.join("pc", "--slots 4")
            try:
                play(Rounds(cluster, folder, show), options)
            except BaseException:
                print(cluster.logs(80))
                raise
            finally:
                summarise(ended)


def play(rounds, options):
    for number in range(options.first, options.first + options.rounds):
        if (number + 1) % options.upkeep_every == 0:
            rounds.trigger(UPKEEP, f"round-{number}")
        rounds.play(planned(options.seed, number))
    rounds.finish()
    airflow = rounds.airflow
    states = {run["dag_run_id"]: airflow.wait(UPKEEP, run["dag_run_id"]) for run in airflow.runs(UPKEEP)}
    print(f"Runs of {UPKEEP}:", dict(Counter(states.values())))
    for run in (run for run, state in states.items() if state == "failed"):
        for attempt in range(1, airflow.tasks(UPKEEP, run)["maintain"]["try_number"] + 1):
            print(f"{run}, try {attempt}: {airflow.log(UPKEEP, run, 'maintain', attempt)[-1500:]}")
    airflow.run(UPKEEP)  # the next one makes up for any that failed


def summarise(ended):
    print(
        "\n| Fault | Rounds | Run under way | Task retries | Ended by itself | After one clear |\n" + "|---" * 6 + "|"
    )
    for fault in (*FAULTS, "all"):
        own = [round_ for round_ in ended if fault in (round_.fault, "all")]
        in_flight, retries, cleared = (
            sum(getattr(r, name) for r in own) for name in ("in_flight", "retries", "cleared")
        )
        print(f"| {fault} | {len(own)} | {in_flight} | {retries} | {len(own) - cleared} | {cleared} |")


if __name__ == "__main__":
    main()
