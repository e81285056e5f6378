"""The program of one simulated host: it starts and stops LSL outlets as JSON lines on stdin request.

Each sample is (sender_id, index). It uses only calls that pylsl has had since 1.13.
"""

import json
import sys
import threading
import time

import pylsl

MAX_SECONDS = 200


class CounterOutlet(threading.Thread):
    """Pushes `rate` samples a second. At rate 0 it pushes only on request."""

    def __init__(self, name, sender_id, rate=100, chunk_size=0):
        super().__init__(daemon=True)
        self.outlet = pylsl.StreamOutlet(pylsl.StreamInfo(name, "", 2, rate, "double64", name), chunk_size)
        self.sender_id, self.rate, self.index = sender_id, rate, 0
        self.stop_event = threading.Event()
        self.start()

    def run(self):
        start = pylsl.local_clock()
        while not self.stop_event.wait(0.02) and (elapsed := pylsl.local_clock() - start) < MAX_SECONDS:
            while self.index < elapsed * self.rate:
                self.push_sample(start + self.index / self.rate)

    def push_sample(self, timestamp):
        self.outlet.push_sample([self.sender_id, self.index], timestamp)
        self.index += 1

    def close(self):
        self.stop_event.set()
        self.join()
        time.sleep(0.05)  # An outlet discards what it has not sent yet.
        del self.outlet


def main():
    outlets = {}
    print("ready", flush=True)
    for line in sys.stdin:
        command, name, options = json.loads(line)
        if command == "start":
            outlets[name] = CounterOutlet(name, **options)
        elif command == "stop":
            outlets.pop(name).close()
        elif command == "push":
            outlets[name].push_sample(pylsl.local_clock())
        print("done", flush=True)


if __name__ == "__main__":
    main()
