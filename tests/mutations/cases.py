"""The mutants of one kind of file, by number, and how using one ends."""

import importlib
import random
import shutil
import traceback

from conformance.outcomes import CRASHED, PASSED, REFUSED, WRONG, Outcome, Wrong

from mutations import damage
from tensorc.runtime import Error

STOPPED = "stopped"
STATUSES = (PASSED, REFUSED, STOPPED, WRONG, CRASHED)


class Cases:
    def __init__(self, kind, folder):
        """Uses each seed once, which shows that it is valid and warms this process."""
        self.kind, self.folder = kind, folder
        self._format = importlib.import_module(f"mutations.{kind}_files")
        (folder / "seeds").mkdir()
        self._seeds = self._format.write_seeds(folder / "seeds")
        for seed in self._seeds:
            self._format.use(seed, seed)

    def write(self, number, folder):
        """The mutant's path. The files that its seed names are copied beside it."""
        seed = self._seeds[number % len(self._seeds)]
        draw, content = random.Random(f"{self.kind} {number}"), seed.read_bytes()
        mutant, header = content, self._format.header_bytes(seed)
        while mutant == content:
            blind = draw.choices([damage.truncate, damage.flip, None], [1, 3, 6])[0]
            mutant = blind(content, header, draw) if blind else self._format.edit(content, draw)
        folder.mkdir(parents=True, exist_ok=True)
        for companion in seed.parent.glob(f"{seed.stem}.*"):
            shutil.copy(companion, folder)
        (folder / seed.name).write_bytes(mutant)
        return folder / seed.name

    def outcome(self, number, folder):
        path = self.write(number, folder)
        try:
            self._format.use(path, self.folder / "seeds" / path.name)
        except Error as error:
            return Outcome(REFUSED, str(error))
        except KeyboardInterrupt:
            return Outcome(STOPPED)
        except Wrong as error:
            return Outcome(WRONG, str(error))
        except BaseException as error:  # A panic in a Rust library is no `Exception`.
            headline = f"{type(error).__name__}: {error}".partition("\n")[0]
            return Outcome(CRASHED, f"{headline}\n{traceback.format_exc(limit=-6)}")
        return Outcome(PASSED)
