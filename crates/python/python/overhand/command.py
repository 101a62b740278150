"""The ``overhand`` command, which is the program that the wheel carries."""

import os
import sys
from typing import NoReturn

from overhand._commands import PROGRAM


def main() -> NoReturn:
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])
