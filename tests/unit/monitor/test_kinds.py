"""The description of signal kinds that the page receives."""

from pilotd.monitor.kinds import describe_kinds


def test_a_reading_without_a_unit_has_its_full_title():
    titles = {output["kind"]: output["title"] for output in describe_kinds()["outputs"]}
    assert (titles["heart"], titles["eeg"]) == ("Heart", "EEG engagement")
