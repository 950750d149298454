"""A broker other than Redis that needs no server: kombu's `filesystem`, with atomic writes.

kombu's own makes a message's file and then fills it, and a worker that reads it in between dies.
"""

import time
import uuid
from pathlib import Path

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):
    def _put(self, queue, payload, **options):
        draft = Path(self.data_folder_out, f"{time.monotonic_ns():020}_{uuid.uuid4()}")
        draft.write_text(dumps(payload))
        draft.rename(f"{draft}.{queue}.msg")


class Transport(filesystem.Transport):
    Channel = Channel
