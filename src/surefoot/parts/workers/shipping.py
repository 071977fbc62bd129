"""The user's own modules, for a machine that may not have them."""

import os
import site
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple, Self

from surefoot import env_names


class Shipment(NamedTuple):
    """Only Python files that have been imported travel: no data, and no installed package."""

    files: dict[Path, bytes]
    search_path: list[Path]
    working_folder: Path

    @classmethod
    def of_this_process(cls) -> Self:
        installed = [sysconfig.get_path("stdlib"), site.getusersitepackages()]
        installed += [*site.getsitepackages(), str(Path(env_names.__file__).parent)]
        named = (
            getattr(module, "__dict__", {}).get("__file__")
            for name, module in list(sys.modules.items())
            if name != "__main__"  # what is used of it is pickled whole
        )
        own = [
            Path(name).resolve()
            for name in named
            if isinstance(name, str)
            and name.endswith(".py")
            and not name.startswith(tuple(folder + os.sep for folder in installed))
        ]
        files = {path: path.read_bytes() for path in own if path.is_file()}
        folders = [Path(entry).resolve() for entry in sys.path]
        # A package in an editable install may be found by a hook, and not on the path.
        folders += [path.parent.parent for path in files if _is_top_package(path, files)]
        used = [each for each in folders if any(path.is_relative_to(each) for path in files)]
        return cls(files, list(dict.fromkeys(used)), Path.cwd())

    def unpack(self, scratch: Path) -> None:
        """Where the very same files are at hand they are used, with any data beside them."""

        def moved(path: Path) -> Path:
            return path if is_at_hand else scratch / path.relative_to(path.anchor)

        is_at_hand = self.working_folder.is_dir() and all(
            path.is_file() and path.read_bytes() == content for path, content in self.files.items()
        )
        if not is_at_hand:
            moved(self.working_folder).mkdir(parents=True)
            for path, content in self.files.items():
                moved(path).parent.mkdir(parents=True, exist_ok=True)
                moved(path).write_bytes(content)
                env_names.stand_ins[path] = moved(path)
        os.chdir(moved(self.working_folder))
        sys.path[:0] = [str(moved(folder)) for folder in self.search_path]


def _is_top_package(path: Path, files: dict[Path, bytes]) -> bool:
    return path.name == "__init__.py" and path.parent.parent / path.name not in files
