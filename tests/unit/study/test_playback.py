"""Playing a source in large chunks, against a plain pipeline that takes each input as it comes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pilotd.bus.messages import HealthReport
from pilotd.daemon.engine.events import Flush
from pilotd.daemon.engine.source import SourcePipeline
from pilotd.daemon.replay.samples import SampleReplay
from pilotd.daemon.replay.track_mapping import TrackAssignment, map_all_tracks
from pilotd.drivers.files.offsets import read_inputs_with_offsets
from pilotd.drivers.files.recording import Recording
from pilotd.drivers.inputs import Lost, Opened, Samples
from pilotd.drivers.synthetic import pilot
from pilotd.models.recognizer import Chunk
from pilotd.study.measures.playback import play_source
from pilotd.study.report.quality import assess_sources


class HeaderList(list):
    needs_samples = False

    def send(self, topic, header, payload=None):
        self.append((topic, header))


def join_chunks(outputs):
    chunks = [output for output in outputs if isinstance(output, Chunk)]
    return len(chunks), [np.concatenate([chunk[field] for chunk in chunks]) for field in range(3)]


@pytest.mark.parametrize("run_stages", [True, False])
@pytest.mark.parametrize("track_index", range(3))
def test_large_chunks_change_no_sample_or_message(track_index, run_stages):
    name, (track, settings) = list(map_all_tracks(pilot.generate_flight(150, 0)).items())[track_index]
    ((timestamps, values),) = track.blocks()
    is_kept = (timestamps < 40) | (timestamps > 43)
    offset_times = np.arange(0.0, 150, 5)
    # The step of 10 s is a reset of the sender's clock.
    offsets = np.random.default_rng(0).normal(0, 1e-4, len(offset_times)) + 10 * (offset_times > 100)
    track = replace(
        track,
        blocks=lambda: iter([(timestamps[is_kept], values[is_kept])]),
        offsets=np.column_stack([offset_times, offsets]),
    )
    pipeline, outputs = SourcePipeline(name, settings, expected := HeaderList(), run_stages), []
    for item in [Opened(track.stream), *read_inputs_with_offsets(track), Flush()]:
        outputs += (
            pipeline.process_samples(*item) if isinstance(item, Samples) else pipeline.process_event(item)
        )
    played = play_source(
        name, TrackAssignment(track, settings), messages := HeaderList(), run_stages=run_stages
    )
    (chunk_count, arrays), (plain_count, plain_arrays) = (
        join_chunks(o for _, o in played),
        join_chunks(outputs),
    )
    np.testing.assert_equal(arrays, plain_arrays)
    assert expected and messages == expected
    assert chunk_count < plain_count / 3


def test_only_losses_between_samples_count():
    track = pilot.generate_flight(10, 0).tracks[0]
    ((timestamps, values),) = track.blocks()
    first, second = Samples(timestamps[:1000], values[:1000]), Samples(timestamps[1020:], values[1020:])
    inputs = [Lost(1), first, Lost(20), second, Lost(300)]
    recording = Recording(Path("a.xdf"), "XDF", [replace(track, read_inputs=lambda: iter(inputs))])
    (quality,) = assess_sources(recording, None, [])[1].values()
    assert quality.lost_count == 20


def test_replay_without_health_keeps_the_other_messages():
    flight, results = pilot.generate_flight(20, 0), []
    for reports_health in (True, False):
        SampleReplay(flight.path, map_all_tracks(flight), {}).run(
            sink := HeaderList(), reports_health=reports_health
        )
        results.append(sink)
    others = [item for item in results[0] if not isinstance(item[1], HealthReport)]
    assert results[1] == others != results[0]
