"""Which messages a page receives, and when it must discard its state."""

import threading
import time
from types import SimpleNamespace

import pytest
from harness import wait_until
from msgspec.structs import replace

from pilotd.bus import Message
from pilotd.bus.messages import (
    Alert,
    BlinkEvent,
    Header,
    HealthReport,
    Intent,
    MarkerEvent,
    RecorderHealth,
    StateAlert,
)
from pilotd.monitor.message_cache import MAX_SCORES, MessageCache, StateQuery

RECORDER = RecorderHealth(
    recording=False, state="idle", valid=True, reason=None, free_bytes=None, directory="/"
)


def make_health(seq):
    report = HealthReport(seq=seq, t=float(seq), sources={}, models={}, record=RECORDER)
    return Message("health/", report.to_dict())


def test_page_gets_each_message_once_and_a_new_epoch_for_a_new_daemon():
    cache = MessageCache()
    cache.add_message(make_health(7))
    for seq in range(500):
        cache.add_message(
            Message("alert/a/", StateAlert(seq=seq, t=1.0, state="ok", text=str(seq)).to_dict())
        )
    first = cache.get_updates(StateQuery())
    assert [message.get("text") for message in first["messages"]] == [None, *map(str, range(450, 500))]
    query = StateQuery(first["epoch"], first["serial"])
    assert cache.get_updates(query)["messages"] == []
    cache.add_message(make_health(0))
    second = cache.get_updates(query)
    assert second["epoch"] != first["epoch"]
    assert [message["topic"] for message in second["messages"]] == ["health/"]


def test_epoch_changes_when_a_daemon_follows_a_replay_or_a_report_is_lost():
    cache, replay_report, late_report = MessageCache(), make_health(1), make_health(9)
    del replay_report.header["record"]
    cache.add_message(replay_report)
    cache.add_message(
        Message("grade/", Header(t=1.0).to_dict() | {"name": [], "kind": [], "scores": [0] * 20})
    )
    assert len(cache.get_updates(StateQuery())["messages"]) == 2
    cache.add_message(make_health(2))
    live = cache.get_updates(StateQuery())
    assert [message["topic"] for message in live["messages"]] == ["health/"]
    late_report.lost = 6
    cache.add_message(late_report)
    assert cache.get_updates(StateQuery())["epoch"] != live["epoch"]


def test_plugin_fields_and_top_scores_are_kept_and_gaze_events_are_dropped():
    cache, scores = MessageCache(), {str(rank): 1 / rank for rank in range(20, 0, -1)}
    cache.add_message(Message("event/eyes/", BlinkEvent(t=1.0, start=0.9, duration=0.1).to_dict()))
    cache.add_message(
        Message("intent/own/", Intent(t=1.0, label="1", scores=scores).to_dict() | {"margin": 2})
    )
    [intent] = cache.get_updates(StateQuery())["messages"]
    assert intent["margin"] == 2
    assert list(intent["scores"]) == [str(rank + 1) for rank in range(MAX_SCORES)]


def test_monitor_that_lags_the_bus_is_not_online(monkeypatch):
    monkeypatch.setattr("pilotd.monitor.message_cache.OFFLINE_TIMEOUT", 0.4)
    cache, stop = MessageCache(lambda topic, header: time.sleep(0.01)), threading.Event()
    backlog = map(make_health, range(3000))
    subscriber = SimpleNamespace(receive=lambda _: next(backlog, None))
    bus_thread = threading.Thread(target=cache.receive_messages, args=(subscriber, stop))
    bus_thread.start()
    try:
        wait_until(lambda: cache.get_updates(StateQuery())["behind"])
        assert not cache.get_updates(StateQuery())["online"]
        backlog = iter(())
        wait_until(lambda: not cache.get_updates(StateQuery())["behind"])
    finally:
        stop.set()
        bus_thread.join()


@pytest.mark.parametrize(("next_flight_id", "expected_count"), [("a", 2), ("b", 0)])
def test_markers_and_alerts_outlast_a_daemon_only_if_its_flight_is_resumed(next_flight_id, expected_count):
    def add_report(seq, flight_id):
        record = replace(RECORDER, recording=True, flight_id=flight_id)
        report = HealthReport(seq=seq, t=1.0, sources={}, models={}, record=record)
        cache.add_message(Message("health/", report.to_dict()))

    cache = MessageCache()
    add_report(7, "a")
    cache.add_message(Message("alert/sop/", Alert(t=1.0, kind="rule", text="Too fast.").to_dict()))
    cache.add_message(Message("event/operator/", MarkerEvent(t=1.0, label="landing").to_dict()))
    before = cache.get_updates(StateQuery())
    add_report(0, next_flight_id)
    after = cache.get_updates(StateQuery(before["epoch"], before["serial"]))
    assert sum(message["topic"] != "health/" for message in after["messages"]) == expected_count
    assert not cache.get_updates(StateQuery(after["epoch"], after["serial"]))["messages"]
