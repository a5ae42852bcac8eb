"""Parts for the tests of `accept`'s workers. They import little, so that their processes start quickly."""

import os
import time
from pathlib import Path

from jaxchild.errors import InputError


def succeed(connection):
    connection.send({"problems": []})


def crash(_):
    os._exit(3)


def hang(_):
    time.sleep(60)


def fail(_):
    Path("/no/Sarah Smith/a.cha").read_text()


def refuse(_):
    raise InputError("No such device.")
