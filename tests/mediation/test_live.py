import multiprocessing
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tests import samples
from triage import InputError, LiveMediator, Predictor
from triage.serving import live
from triage.serving.ledger import Ledger

ITEMS = samples.tickets(160, seed=1).to_dict("records")
ANSWER_DELAY = 3


def start(tickets, folder, **mediation):
    data = samples.feature_columns(tickets)
    return LiveMediator.from_scratch("table_online", folder, data=data, mediation=mediation)


def decide(mediator, item):
    return mediator.decide(item, item["rater_c"], "rater_c", item["id"])


def work(mediator, acknowledge=lambda line: None):
    """Goes through every item from the first, which is safe because repeated calls change nothing."""
    decisions = []
    for item in ITEMS:
        decisions.append(decide(mediator, item))
        acknowledge(f"decided {decisions[-1].id}")
        if len(decisions) > ANSWER_DELAY and (earlier := decisions[-1 - ANSWER_DELAY]).action == "request":
            mediator.answer(earlier.id, ITEMS[earlier.id - 1]["truth"])
            acknowledge(f"answered {earlier.id}")


def timeless_log(mediator):
    return mediator.audit_log().drop(columns=["decided_at", "answered_at"])


def test_another_process_reads_the_pending_requests(tickets, tmp_path):
    code = (
        f"import triage; print([each.item_id for each in triage.LiveMediator.pending_in({str(tmp_path / 'live')!r})])"
    )
    with start(tickets, tmp_path / "live", request_floor=0.5) as mediator:
        requested = [each.item_id for item in ITEMS[:20] if (each := decide(mediator, item)).action == "request"]
        assert requested and subprocess.check_output([sys.executable, "-c", code], text=True) == f"{requested}\n"


def work_until_killed(folder, connection):
    work(LiveMediator(folder), connection.send)


@pytest.mark.parametrize("posterior", ["gp", "dropout"])
def test_a_kill_at_any_moment_loses_nothing(tickets, tmp_path, monkeypatch, posterior):
    monkeypatch.setattr(live, "SNAPSHOT_EVERY", 7)
    with start(tickets, tmp_path / "unbroken", posterior=posterior, request_floor=0.2) as unbroken:
        work(unbroken)
        expected = timeless_log(unbroken)
    start(tickets, tmp_path / "killed", posterior=posterior, request_floor=0.2).close()
    rng, processes = random.Random(0), multiprocessing.get_context("fork")
    for last_decision in sorted(rng.sample(range(1, 120), 8)):
        receiver, sender = processes.Pipe(duplex=False)
        child = processes.Process(target=work_until_killed, args=(tmp_path / "killed", sender))
        child.start()
        sender.close()
        acknowledged = []
        with pytest.raises(EOFError):
            while True:
                acknowledged.append(receiver.recv())
                if acknowledged[-1] == f"decided {last_decision}":
                    time.sleep(rng.uniform(0, 0.02))
                    os.kill(child.pid, signal.SIGKILL)
        child.join()
        assert child.exitcode == -signal.SIGKILL
        with LiveMediator(tmp_path / "killed") as reopened:
            log = reopened.audit_log()
        recorded = [*map("decided {}".format, log["id"]), *map("answered {}".format, log.dropna(subset="answer")["id"])]
        assert set(acknowledged) <= set(recorded)
    with LiveMediator(tmp_path / "killed") as reopened:
        work(reopened)
        pd.testing.assert_frame_equal(timeless_log(reopened), expected, check_exact=True)


def test_answers_come_in_any_order_twice_or_never(tickets, tmp_path):
    with start(tickets, tmp_path / "m", request_floor=1) as mediator:
        first, second, third = (decide(mediator, item) for item in ITEMS[:3])
        mediator.answer(third.id, "spam")
        mediator.answer(first.id, "ham")
        mediator.answer(first.id, " HAM")
        with pytest.raises(InputError, match="was answered 'ham', which conflicts with 'spam'"):
            mediator.answer(first.id, "spam")
        with pytest.raises(InputError, match="no decision with the id 99"):
            mediator.answer(99, "spam")
        with pytest.raises(InputError, match="Did you mean 'spam'"):
            mediator.answer(second.id, "spma")
    with LiveMediator(tmp_path / "m") as mediator:
        assert mediator.pending() == [second]
        assert mediator.audit_log()["answer"].fillna("").tolist() == ["ham", "", "spam"]


def test_an_answer_that_was_not_requested_is_refused(tickets, tmp_path):
    with start(tickets, tmp_path / "m", policy="human") as mediator, pytest.raises(InputError, match="was to accept"):
        mediator.answer(decide(mediator, ITEMS[0]).id, "spam")


def test_a_second_writer_and_a_second_start_are_refused(tickets, tmp_path):
    with start(tickets, tmp_path / "m"), pytest.raises(InputError, match="one writer"):
        LiveMediator(tmp_path / "m")
    with pytest.raises(InputError, match="already exists"):
        start(tickets, tmp_path / "m")


def test_a_failed_write_leaves_no_trace(tickets, tmp_path, monkeypatch):
    def full_disk(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with start(tickets, tmp_path / "a") as smooth, start(tickets, tmp_path / "b") as troubled:
        with monkeypatch.context() as patched, pytest.raises(sqlite3.OperationalError):
            patched.setattr(Ledger, "add_decision", full_disk)
            decide(troubled, ITEMS[9])
        assert [decide(troubled, item) for item in ITEMS[:5]] == [decide(smooth, item) for item in ITEMS[:5]]


def test_threads_may_share_it(tickets, tmp_path):
    with start(tickets, tmp_path / "m") as mediator, ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda item: decide(mediator, item).id, ITEMS[:40])) == list(range(1, 41))


def test_a_warm_start_knows_the_model_and_the_reviewers(feature_run, tmp_path):
    close_call = {"links": 0.4, "size": None, "channel": "web"}
    with LiveMediator.from_run(feature_run, tmp_path / "m") as mediator:
        careful, careless = (mediator.decide(close_call, "ham", name).costs.accept for name in ("rater_a", "rater_c"))
        plain = mediator.decide(close_call | {"links": 3}, "spam")
    assert careful < careless
    assert (plain.action, plain.label, plain.costs.request) == ("accept", "spam", 0.4)


@pytest.mark.parametrize("posterior", ["dropout", "dropout_network"])
def test_texts_are_mediated_and_stored_only_as_features_or_token_ids(text_run, tmp_path, posterior):
    with LiveMediator.from_run(text_run, tmp_path / "m", posterior=posterior, request_floor=1) as mediator:
        decision = mediator.decide("cheap zanzibar prize", "spam")
    with LiveMediator(tmp_path / "m") as mediator:
        mediator.answer(decision.id, "spam")
        assert mediator.pending() == []
    assert b"zanzibar" not in (tmp_path / "m" / "mediator.sqlite").read_bytes()


def test_an_item_id_cannot_be_used_for_another_item(tickets, tmp_path):
    with start(tickets, tmp_path / "m") as mediator:
        assert decide(mediator, ITEMS[0]) == decide(mediator, ITEMS[0])
        with pytest.raises(InputError, match="with another input"):
            decide(mediator, ITEMS[0] | {"links": 9})


def test_an_untrained_mediators_model_does_not_predict(tickets, tmp_path):
    start(tickets, tmp_path / "m").close()
    with pytest.raises(InputError, match="started untrained"):
        Predictor(tmp_path / "m")
