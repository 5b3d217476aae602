"""Leases and the memory budget, on real Redis."""

import itertools
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from pilake.stacks.leases import Leases, connect_redis, ledger_key
from pilake.stacks.ledger import POOL, Ledger
from tests.support.tools import free_port

MEMORY = {"small": 1, "mongo": 2, "spark": 4, "airbyte": 5, POOL: 3}
BUDGET, IDLE = 6, 100
WANTS = [
    {name: MEMORY[name] for name in names}
    for count in (1, 2)
    for names in itertools.combinations(MEMORY, count)
    if sum(map(MEMORY.get, names)) <= BUDGET
]
RUNS = st.sampled_from(["a", "b", "c"])


class Clock:
    now = 0

    def __call__(self):
        return self.now


def open_leases(folder, url, clock=None, worker=None):
    return Leases(folder, worker or secrets.token_hex(6), connect_redis(url), IDLE, clock or Clock())


class Worker(RuleBasedStateMachine):
    def __init__(self, redis, tmp_path):
        super().__init__()
        self.clock, self.numbers = Clock(), itertools.count()
        self.leases = open_leases(tmp_path / secrets.token_hex(6), redis.url, self.clock)
        self.elsewhere = open_leases(tmp_path / secrets.token_hex(6), redis.url)
        self.client = self.leases.redis
        self.client.flushall()
        self.running, self.waiting, self.backup = [], [], None

    def ask(self, request):
        if alive := self.leases.acquire(*request, BUDGET):
            self.running.append((alive, request))
        else:
            self.waiting.append(request)

    @rule(run=RUNS, needs=st.sampled_from(WANTS))
    def a_task_asks(self, run, needs):
        self.ask((run, f"task{next(self.numbers)}", needs))

    @rule(run=RUNS)
    def another_pc_asks_for_executors(self, run):
        request, before = (run, f"loan{next(self.numbers)}", {POOL: 2}), self.leases.read()
        if alive := self.leases.acquire(*request, BUDGET, queue=False):
            self.running.append((alive, request))
            assert not any(POOL in ticket.needs for ticket in before.queue)
        else:
            assert self.leases.read() == before

    @precondition(lambda self: self.waiting)
    @rule(which=st.integers(0, 99))
    def a_waiting_task_asks_again(self, which):
        self.ask(self.waiting.pop(which % len(self.waiting)))

    @precondition(lambda self: self.waiting)
    @rule(which=st.integers(0, 99))
    def a_waiting_task_vanishes(self, which):
        self.waiting.pop(which % len(self.waiting))

    @precondition(lambda self: self.running)
    @rule(which=st.integers(0, 99), teardown=st.sampled_from(["here", "elsewhere", "never"]))
    def a_task_ends_or_crashes(self, which, teardown):
        alive, (run, _, needs) = self.running.pop(which % len(self.running))
        alive.release()  # all that the kernel does for a killed process
        if teardown == "here":
            self.leases.update(lambda ledger: ledger.release(run, needs))
        elif teardown == "elsewhere":
            self.elsewhere.update_others(lambda ledger: ledger.release(run, needs))
        if teardown != "never" and self.client.exists(ledger_key(self.leases.worker)):
            kept = {lease.stack for lease in self.leases.read().leases if (lease.kind, lease.holder) == ("run", run)}
            assert not kept & set(needs)

    @rule(run=RUNS)
    def a_run_is_torn_down_while_its_tasks_may_be_running(self, run):
        self.elsewhere.update_others(lambda ledger: ledger.release(run))

    @rule(seconds=st.sampled_from([1, IDLE / 2, IDLE + 1, 100 * IDLE]))
    def time_passes(self, seconds):
        self.clock.now += seconds

    @rule()
    def redis_saves(self):
        self.backup = self.client.get(ledger_key(self.leases.worker))

    @rule(empty=st.booleans())
    def the_master_reboots(self, empty):
        self.client.flushall()
        if self.backup and not empty:
            self.client.set(ledger_key(self.leases.worker), self.backup)

    @rule()
    def both_copies_are_lost(self):
        self.client.flushall()
        self.backup = None
        (self.leases.folder / "ledger.json").write_bytes(b"\0\0")

    @invariant()
    def running_tasks_keep_their_stacks_within_the_budget(self):
        held = self.leases.read().held()
        assert sum(held.values()) <= BUDGET
        assert {name for _, (_, _, needs) in self.running for name in needs} <= set(held)
        assert Ledger.load(self.client.get(ledger_key(self.leases.worker))).held() == held

    @invariant()
    def the_pool_is_held_by_one_running_task_or_by_nobody(self):
        users = [task for _, (_, task, needs) in self.running if POOL in needs]
        assert [lease.task for lease in self.leases.read().leases if lease.stack == POOL] == users
        assert len(users) <= 1

    def teardown(self):
        """With no teardown at all, each waiting task still gets its turn, and then nothing stays held."""
        for _ in range(len(self.waiting) + 3):
            while self.running:
                self.running.pop()[0].release()
            for _ in range(3):
                self.clock.now += IDLE / 2
                waiting, self.waiting = self.waiting, []
                for request in waiting:
                    self.ask(request)
                self.leases.read()
        assert not self.waiting
        assert not self.running
        self.clock.now += IDLE + 1
        assert self.leases.read().leases == self.leases.read().queue == []


def test_any_order_of_acquire_release_and_crash_keeps_the_budget_and_lets_everybody_through(redis, tmp_path):
    run_state_machine_as_test(
        lambda: Worker(redis, tmp_path), settings=settings(max_examples=50, stateful_step_count=30)
    )


def test_runs_that_each_hold_one_stack_and_want_another_do_not_wait_for_each_other(redis, tmp_path):
    leases = open_leases(tmp_path, redis.url)
    leases.acquire("a", "start", {"x": 3}, BUDGET).release()
    leases.acquire("b", "start", {"y": 3}, BUDGET).release()
    assert leases.acquire("a", "work", {"x": 3, "z": 3}, BUDGET) is None
    assert leases.acquire("b", "work", {"y": 3, "w": 3}, BUDGET) is None
    assert leases.acquire("a", "work", {"x": 3, "z": 3}, BUDGET)  # with no lease left to expire


def test_small_stacks_cannot_keep_a_large_one_waiting(redis, tmp_path):
    leases = open_leases(tmp_path, redis.url)
    first = leases.acquire("a", "t", {"mongo": 2}, BUDGET)
    assert leases.acquire("large", "t", {"airbyte": 5}, BUDGET) is None
    assert leases.acquire("b", "t", {"mongo": 2}, BUDGET) is None
    leases.acquire("a", "second", {"mongo": 2}, BUDGET).release()  # a run that holds it may finish
    first.release()
    leases.update(lambda ledger: ledger.release("a"))
    assert leases.acquire("b", "t", {"mongo": 2}, BUDGET) is None
    assert leases.acquire("large", "t", {"airbyte": 5}, BUDGET)


def test_a_stack_that_waits_for_a_person_does_not_block_those_that_fit(redis, tmp_path):
    leases = open_leases(tmp_path, redis.url)
    leases.update(lambda ledger: ledger.keep_for_person("analytics", 3, "by hand", until=9999))
    assert leases.acquire("large", "t", {"airbyte": 5}, BUDGET) is None
    assert leases.acquire("small", "t", {"mongo": 2}, BUDGET)


def test_tasks_that_ask_at_the_same_moment_never_share_the_last_room(redis, tmp_path):
    def ask(number):
        return open_leases(tmp_path, redis.url, worker="racing").acquire(f"run{number}", "t", {f"s{number}": 2}, BUDGET)

    with ThreadPoolExecutor(12) as pool:
        assert sum(map(bool, list(pool.map(ask, range(12))))) == 3


@pytest.mark.parametrize("redis_answers", [True, False])
def test_a_lease_lasts_while_its_process_lives_and_expires_after_it_is_killed(redis, tmp_path, redis_answers):
    url = redis.url if redis_answers else f"redis://127.0.0.1:{free_port()}"
    script = (
        "import sys, pathlib; from pilake.stacks.leases import *; "
        f"leases = Leases(pathlib.Path(sys.argv[1]), 'killed', connect_redis(input()), {IDLE}, lambda: 0); "
        "alive = leases.acquire('run', 'task', {'spark': 4}, 6); print('held', flush=True); input()"
    )
    clock = Clock()
    leases = open_leases(tmp_path, url, clock, "killed")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as task:
        print(url, file=task.stdin, flush=True)
        assert task.stdout.readline() == "held\n"
        clock.now = 1000 * IDLE
        assert leases.read().held() == {"spark": 4}
        task.kill()
    assert leases.read().held() == {"spark": 4}  # for the retry
    clock.now += IDLE + 1
    assert leases.read().held() == {}


def test_an_idle_worker_writes_nothing_to_redis(redis, tmp_path):
    leases = open_leases(tmp_path, redis.url)
    with leases.acquire("run", "task", {"spark": 4}, BUDGET):
        leases.read()
        before = leases.redis.info("persistence")["rdb_changes_since_last_save"]
        for _ in range(3):
            leases.clock.now += IDLE
            leases.read()
        assert leases.redis.info("persistence")["rdb_changes_since_last_save"] == before
