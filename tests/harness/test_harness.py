"""The harness is fair to the peers. Every time here is stated, and none is measured."""

from pathlib import Path

import pytest


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks import harness

    return harness


def contest(harness, peers, our_gap=0.0):
    made = harness.Contest(lambda: harness.Measured(our_gap, 1.0), peers, objective=float)
    return harness.measure(made, log=lambda line: None)


@pytest.mark.parametrize("begin_at", [None, 1e-2, 1e-4, 1e-6])
def test_a_peer_counts_at_its_loosest_accurate_tolerance(harness, begin_at):
    seconds = {1e-1: 1.0, 1e-2: 2.0, 1e-4: 3.0, 1e-6: 4.0}
    peer = harness.Peer("a", lambda tol: harness.Measured(tol, seconds[tol]), list(seconds), begin_at=begin_at)
    winner = contest(harness, [peer]).peer
    assert (winner.name, winner.seconds) == ("a, tol 0.0001", 3.0)


def test_the_fastest_accurate_peer_wins_and_the_others_are_reported(harness):
    outcome = contest(
        harness,
        [
            harness.Peer("slow", lambda: harness.Measured(0.0, 9.0)),
            harness.Peer("absent", lambda: __import__("no_such_peer")),
            harness.Peer("wrong", lambda: harness.Measured(5.0, 0.5)),
            harness.Peer("fast", lambda: harness.Measured(0.0, 2.0)),
        ],
    )
    assert outcome.peer.name == "fast"
    assert [remark.split(" (")[0] for remark in outcome.remarks] == ["absent is missing", "wrong was not accurate"]


def test_a_better_peer_shows_up_our_gap(harness):
    outcome = contest(harness, [harness.Peer("a", lambda: harness.Measured(0.0, 2.0))], our_gap=0.5)
    assert outcome.ours.score - outcome.optimum == 0.5
